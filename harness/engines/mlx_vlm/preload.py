"""Has FastAPI prepare the server's routes once, which takes longer than loading a twin."""

from importlib import import_module

import_module("mlx_vlm.server.app").app.openapi()
