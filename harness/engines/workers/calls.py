"""Runs some of an engine's own tests, and saves the values that each one gets from the engine.

calls JOB

The job names a test file, the tests in it, and a folder. There, each test that has ended leaves a
folder with `test.outcome`, `arrays.npz` and the lines that it ran. One that runs too long ends the
process, and so does a crash.
"""

from __future__ import annotations

import dataclasses
import faulthandler
import hashlib
import json
import math
import os
import random
import sys
import traceback
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from types import FrameType, SimpleNamespace
from typing import Any

import mlx.core as mx
import numpy as np
import pytest

from harness.core.plain import Json
from harness.engines.workers import observing

# Tests often build a model at its real size, and check only the shapes of a graph that never runs.
MOST_WEIGHTS = 20_000_000
MOST_VALUES, MOST_ITEMS, MOST_DEPTH, MOST_ELEMENTS = 400, 40, 6, 2**16


class Values:
    """What one test was given by the engine, and what its variables held at its end."""

    def __init__(self, engine: str, tests: str, function: str) -> None:
        self.plain: Json = {}
        self.arrays: Json = {}
        self._weights = 0
        self._engine, self._tests, self._function = engine, tests, function

    def heard(self, frame: FrameType, event: str, value: object) -> None:
        if event != "return" or not (caller := frame.f_back):
            return
        code = frame.f_code
        if code.co_name == self._function and code.co_filename.startswith(self._tests):
            for name, one in list(frame.f_locals.items()):
                self._keep(name, one)
        is_for_a_test = caller.f_code.co_filename.startswith(self._tests)
        if is_for_a_test and code.co_filename.startswith(self._engine):
            self._keep(f"what line {caller.f_lineno} got", value)

    def drawn(self, original: Callable[..., Any], *given: Any, **named: Any) -> Any:
        """A layer's weights depend on their shape alone, so the order of layers is free."""
        is_a_layer = sys._getframe(2).f_code.co_name == "__init__" and "key" not in named
        if is_a_layer:  # which must not move the generator that the test's inputs come from
            shape = original(*given, **named, key=mx.random.key(0)).shape
            named["key"] = mx.random.key(zlib.crc32(repr(shape).encode()))
        array = original(*given, **named)
        self._weights += array.size
        if self._weights > MOST_WEIGHTS:
            pytest.skip("Its model is too large to compute")
        return array

    def _keep(self, name: str, value: object) -> None:
        while name in self.plain:
            name += "'"
        if len(self.plain) >= MOST_VALUES:
            return
        self.plain[name] = None
        for path, one in islice(_leaves(name, value, MOST_DEPTH), MOST_VALUES):
            if isinstance(one, mx.array | np.ndarray):
                # A copy, since a cache is updated in place. MLX computes nothing for it.
                self.arrays[path] = mx.array(one) if isinstance(one, mx.array) else one.copy()
                self.plain[path] = "an array"  # in case the other side has none
            else:
                self.plain[path] = one.replace(self._engine, "") if isinstance(one, str) else one


def _leaves(path: str, value: Any, depth: int) -> Iterator[tuple[str, Any]]:
    kind, parts = type(value), dict[str, Any]()
    is_numeric = kind is np.ndarray and value.dtype.kind in "biuf"
    if is_numeric or kind in (bool, int, float, str, type(None), mx.array):
        yield path, value
    elif kind in (list, tuple):
        yield f"{path}.length", len(value)
        parts = {f"[{number}]": one for number, one in enumerate(value[:MOST_ITEMS])}
    elif kind is dict or kind.__name__ in ("BatchFeature", "BatchEncoding"):
        parts = {f"[{key!r}]": one for key, one in value.items() if type(key) in (str, int)}
    elif kind.__module__.startswith("httpx") and hasattr(value, "status_code"):
        parts = {".status_code": value.status_code}
        with suppress(Exception):  # a stream, or no JSON
            parts[".json()"] = value.json()
    elif dataclasses.is_dataclass(kind) or kind is SimpleNamespace:
        parts = {f".{k}": v for k, v in getattr(value, "__dict__", {}).items() if k[0] != "_"}
    for step, one in islice(parts.items(), MOST_ITEMS if depth else 0):
        yield from _leaves(path + step, one, depth - 1)


def _computed(array: Any) -> Any:
    """A sample of a large one. Half-width numbers come back as float16, so that it is known."""
    flat = array.reshape(-1)[:: math.ceil(array.size / MOST_ELEMENTS) or 1]
    is_coarse = isinstance(flat, mx.array) and flat.dtype == mx.bfloat16
    return np.array(flat.astype(mx.float16) if is_coarse else flat)


class Plugin:
    def __init__(self, job: Json) -> None:
        self._job = job
        self._outcome: Json = {}

    def pytest_collection_modifyitems(self, items: list[Any]) -> None:
        def is_wanted(item: Any) -> bool:
            name = _name(item)
            is_named = {name, name.partition("[")[0]} & {*self._job["tests"]}
            return bool(is_named) and not self._folder(item).exists()

        items[:] = filter(is_wanted, items)

    def pytest_collectreport(self, report: Any) -> None:
        if report.failed:
            print(report.longreprtext, file=sys.stderr)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: Any) -> Any:
        folder, job, measuring = self._folder(item), self._job, sys.modules["sitecustomize"]
        folder.mkdir(parents=True)
        self._outcome = {"name": _name(item), "status": "passed"}
        (folder / "test.outcome").write_text(json.dumps(self._outcome | {"status": "lost"}))
        faulthandler.dump_traceback_later(job["seconds"], exit=True, file=sys.__stderr__ or 2)
        for seed in (random.seed, np.random.seed, mx.random.seed):
            seed(0)
        measuring.save_so_far(None)
        values = Values(job["engine"], str(item.path.parent), item.originalname)
        with observing.wrapped(*((mx.random, n, values.drawn) for n in ("uniform", "normal"))):
            sys.setprofile(values.heard)
            try:
                result = yield
            finally:
                sys.setprofile(None)
        measuring.save_so_far(str(folder))
        arrays, is_whole = {}, self._outcome["status"] != "skipped"
        for path, array in values.arrays.items() if is_whole else ():
            try:
                arrays[path], values.plain[f"{path}.shape"] = _computed(array), str(array.shape)
            except Exception:  # it needs Metal, or the test expects it to be invalid
                is_whole = False
        np.savez(folder / "arrays.npz", *arrays.values())
        more = {"plain": values.plain, "arrays": [*arrays], "is_whole": is_whole}
        (folder / "test.outcome").write_text(json.dumps(self._outcome | more))
        faulthandler.cancel_dump_traceback_later()
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, call: Any) -> Any:
        report = yield
        if not report.passed and self._outcome["status"] == "passed":
            frames = traceback.extract_tb(call.excinfo.tb) if call.excinfo else []
            in_engine = any(one.filename.startswith(self._job["engine"]) for one in frames)
            status = "skipped" if report.skipped else "crashed" if in_engine else "failed"
            said = call.excinfo.exconly() if call.excinfo else ""
            said = f"a failed {frames[-1].line}" if said == "AssertionError" else said
            self._outcome |= {"status": status, "said": said, "log": report.longreprtext[-4000:]}
        return report

    def _folder(self, item: Any) -> Path:
        return Path(self._job["out"], hashlib.sha256(_name(item).encode()).hexdigest()[:16])


def _name(item: Any) -> str:
    return str(item.nodeid).partition("::")[2]


if __name__ == "__main__":
    job = json.loads(Path(sys.argv[1]).read_bytes())
    # Rewriting the assertions of a long file takes longer than its tests.
    words = ["-q", "-pno:cacheprovider", "--tb=native", "--assert=plain", job["file"]]
    words += ["-c", os.devnull, "--rootdir", (top := str(Path(job["file"]).parent))]
    words += ["--confcutdir", top]
    os.chdir(job["cwd"])
    pytest.main(words, plugins=[Plugin(job)])
