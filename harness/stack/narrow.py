"""Decoding reads every weight once a token. Where bfloat16 holds them exactly, it reads half."""

import ctypes
import weakref

import mlx.core as mx
import mlx.nn as nn
import numpy as np
import psutil

_WORTH_A_COPY = 1 << 17  # values; a smaller matrix stays in the processor's cache


def keep_narrow(model: nn.Module, head: nn.Module) -> int:
    """Give `sgemm.c` a copy of the matrices of these layers, for as long as `model` lives.

    Returns how many it took. Widening them again is exact, so the arithmetic stays float32's.
    """
    library = ctypes.CDLL(None)
    layers = [layer for layer in model.modules() if type(layer) is nn.Linear and layer is not head]
    weights = [layer.weight for layer in (*layers, head) if layer.weight.dtype == mx.float32]
    weights = [weight for weight in weights if weight.size >= _WORTH_A_COPY]
    has_room = sum(weight.nbytes for weight in weights) < psutil.virtual_memory().available
    kept = 0
    for weight in weights if has_room and hasattr(library, "keep_narrow") else ():
        # An array of our own on the same memory, so that nothing can free or overwrite that.
        view = np.asarray(mx.stop_gradient(weight))
        if view.flags.c_contiguous and library.keep_narrow(view.ctypes, *view.shape):
            weakref.finalize(model, library.forget_narrow, view.ctypes).atexit = False
            kept += 1
    return kept
