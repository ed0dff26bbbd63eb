# Shortens llama-cpp-python's build. Given as CMAKE_PROJECT_llama.cpp_INCLUDE.
# The ggml kernels, where an engine spends its time, keep their level of optimisation.

# Python never loads llama.cpp's "common" library, but the package's own CMakeLists forces it on.
# It can go in the releases that build no command-line tools.
file(STRINGS "${CMAKE_SOURCE_DIR}/CMakeLists.txt" tools_excluded REGEX "EXCLUDE_FROM_ALL TRUE")
if(tools_excluded)
  set(LLAMA_BUILD_COMMON OFF)
endif()

function(harness_optimise flag)
  foreach(target ${ARGN})
    if(TARGET ${target})
      target_compile_options(${target} PRIVATE ${flag})
    endif()
  endforeach()
endfunction()

cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL harness_optimise -O1 llama mtmd)
cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL harness_optimise -O0
  common llama-common cpp-httplib llava-cli llama-llava-cli llama-mtmd-cli)

# GCC 12 takes the stores that set up AMX tiles for dead ones. On a CPU with AMX, quantised weights
# then die of an illegal instruction.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL harness_optimise -fno-tree-dse ggml-cpu)
  cmake_language(DEFER DIRECTORY "${CMAKE_SOURCE_DIR}" CALL harness_optimise -fno-dse ggml-cpu)
endif()
