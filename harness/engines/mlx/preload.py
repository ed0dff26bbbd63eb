"""For the launcher: what the stack imports on first use, a third of a twin's fresh process."""

import importlib

import PIL.Image

from harness.stack.families import MODULES, find_family
from harness.stack.text import mlx_lm_module

for name in ("email.parser", "jinja2.ext", "numpy.random"):
    importlib.import_module(name)
for name in ("cache", "llama", "qwen3", "glm4"):
    mlx_lm_module(name)
for name in MODULES:
    find_family(name)
PIL.Image.preinit()
