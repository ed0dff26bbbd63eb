"""A request's images in each form that an engine may take them."""

from __future__ import annotations

import io
import shutil
import tempfile
import threading
import wave
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import quote

from harness.core.plain import PlainImage, PlainRequest
from harness.engines.workers.requests import data_uri, images_of

FRAMES_A_SECOND = 2  # the rate at which engines sample a video, so that they keep every frame
_SAMPLES_A_SECOND = 16000


def new_folder() -> Path:
    """It exists only during a request, as a worker's process ends by a kill."""
    folder = Path(tempfile.mkdtemp(prefix="vlm-harness-images-"))
    folder.rmdir()
    return folder


@contextmanager
def offered(request: PlainRequest, form: str, folder: Path | None = None) -> Iterator[list[Any]]:
    """Each image as a "data-uri", a "pil" image, a "path" or a "url".

    Requests that name the same `folder` can have a new image under an old name.
    """
    images = images_of(request)
    with ExitStack() as stack:
        if form == "data-uri":
            yield [*map(data_uri, images)]
        elif form == "pil":
            import PIL.Image

            yield [PIL.Image.open(io.BytesIO(image["data"])) for image in images]
        else:
            folder = folder or new_folder()
            folder.mkdir(mode=0o700)
            stack.callback(shutil.rmtree, folder)
            paths = [_written(image, index, folder) for index, image in enumerate(images)]
            root = stack.enter_context(_served(folder)) if form == "url" else None
            yield [f"{root}/{quote(path.name)}" if root else str(path) for path in paths]


def frames(request: PlainRequest) -> Any:
    """The images as a video: an array of frames, rows, columns and RGB."""
    import numpy as np

    with offered(request, "pil") as pictures:
        return np.stack([np.asarray(picture.convert("RGB")) for picture in pictures])


@contextmanager
def sounds(request: PlainRequest) -> Iterator[list[str]]:
    """For each image a WAV file: a tune that follows from its bytes, longer for a wider one."""
    import numpy as np

    with tempfile.TemporaryDirectory() as folder, offered(request, "pil") as pictures:
        paths = [f"{folder}/{number}.wav" for number in range(len(pictures))]
        for path, picture, image in zip(paths, pictures, images_of(request), strict=True):
            notes = np.random.RandomState(zlib.crc32(image["data"])).uniform(200, 3000, 8)
            pitch = np.repeat(notes, _SAMPLES_A_SECOND * min(picture.width, 800) // 3200)
            samples = 12000 * np.sin(2 * np.pi * np.cumsum(pitch) / _SAMPLES_A_SECOND)
            with wave.open(path, "wb") as file:
                file.setparams((1, 2, _SAMPLES_A_SECOND, 0, "NONE", ""))
                file.writeframes(samples.astype("<i2").tobytes())
        yield paths


def _written(image: PlainImage, index: int, folder: Path) -> Path:
    path = folder / (Path(image["name"].replace("\0", "")).name.lstrip(".")[-60:] or "image")
    while path.exists():
        path = path.with_name(f"{index}-{path.name}")
    path.write_bytes(image["data"])
    return path


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_: Any, **__: Any) -> None:
        pass


@contextmanager
def _served(folder: Path) -> Iterator[str]:
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=str(folder))) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
