"""llama.cpp: its own server, and the API and server of llama-cpp-python."""
