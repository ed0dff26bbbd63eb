"""The worker's other calls into mlx-vlm: batches, drafts, video, sound, and cache hits."""

from __future__ import annotations

import importlib
import re
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

import mlx.core as mx
import mlx_vlm
import numpy as np

from harness.core.plain import Json, PlainRequest
from harness.engines.workers import image_forms, observing, protocol, requests

Asked = tuple[str, list[str], Json]  # a prompt, its images, and further arguments


def batch(model: Any, processor: Any, members: list[PlainRequest], caches: Json) -> list[str]:
    """It takes one text for each member, and one image for all of them or for none."""
    counts = {len(requests.images_of(member)) for member in members}
    if counts not in ({0}, {1}) or any(len(member["messages"]) > 1 for member in members):
        raise protocol.UnsupportedError("batch_generate takes one turn with one image, or none")
    if not all(map(_is_plain, members)):
        raise protocol.UnsupportedError("batch_generate has one sampler, and does not stream")
    with ExitStack() as stack:
        paths = [
            p for one in members for p in stack.enter_context(image_forms.offered(one, "path"))
        ]
        response = mlx_vlm.batch_generate(
            model,
            processor,
            images=paths or None,
            prompts=[requests.text_of(member) for member in members],
            max_tokens=[member["sampling"]["max_tokens"] for member in members],
            **{name: cache for name, cache in caches.items() if name == "apc_manager"},
        )
    return list(response.texts)


def _is_plain(request: PlainRequest) -> bool:
    sampling = request["sampling"]
    asked = [sampling["temperature"], sampling["logit_bias"], sampling["stop"]]
    asked += [requests.is_penalised(sampling), requests.is_streamed(request), request["logprobs"]]
    return not any(asked)


class Draft:
    def __init__(self, folder: str, target: Any, *, good: bool) -> None:
        drafters = importlib.import_module("mlx_vlm.speculative.drafters")
        loaded = drafters.load_drafter(folder)
        # An MTP head is written for its architecture, and the other kinds for none.
        if loaded[1] != "mtp" and not hasattr(target.language_model, "rollback_speculative_cache"):
            raise protocol.RefusedError("This architecture takes no draft.")
        self.good, self._model = good, loaded[0]
        self.settings = {"draft_model": loaded[0], "draft_kind": loaded[1]}

    def knowing(self, answer: list[int], so_far: list[int]) -> AbstractContextManager[None]:
        """The random model still runs, but proposes the answer. `so_far` grows as that is given."""

        def propose(original: Any, *args: Any, **kwargs: Any) -> Any:
            own = original(*args, **kwargs)
            tokens = requests.drafted(answer, len(so_far), own.size)
            return mx.array(tokens, own.dtype).reshape(own.shape)

        kind = type(self._model)
        names = [name for name in dir(kind) if name.startswith("draft_block")]
        return observing.wrapped(*((kind, name, propose) for name in names))


@contextmanager
def video(model: Any, processor: Any, request: PlainRequest, form: str) -> Iterator[Asked]:
    """The prompt and the arguments for the request's images as one clip: "frames", or a file.

    In "video-and-image" the last of them is no frame, but an image beside the clip.
    """
    if not getattr(processor, "video_processor", None):
        raise protocol.UnsupportedError("The model's processor takes no video")
    frames, rate = image_forms.frames(request), image_forms.FRAMES_A_SECOND
    count = int(form == "video-and-image")
    with tempfile.TemporaryDirectory() as folder, image_forms.offered(request, "path") as paths:
        path, frames = f"{folder}/clip.avi", frames[: len(frames) - count]
        if form == "video":
            cv2 = importlib.import_module("cv2")
            lossless = cv2.VideoWriter_fourcc(*"FFV1")
            writer = cv2.VideoWriter(path, lossless, rate, frames.shape[2:0:-1])
            for frame in frames:
                writer.write(np.ascontiguousarray(frame[..., ::-1]))
            writer.release()
        prompt = mlx_vlm.apply_chat_template(
            processor,
            model.config,
            requests.text_of(request),
            num_images=count,
            video=path,
            fps=rate,
        )
        if prompt == mlx_vlm.apply_chat_template(
            processor, model.config, requests.text_of(request), num_images=count
        ):
            raise protocol.UnsupportedError("The engine has no video prompt for this architecture")
        clip = path if form == "video" else frames.transpose(0, 3, 1, 2)
        yield prompt, paths[len(frames) :], {"video": [clip], "fps": rate}


@contextmanager
def sound(model: Any, processor: Any, request: PlainRequest) -> Iterator[Asked]:
    """The same, with a sound in the place of each image."""
    if not any(re.search("audio|sound", name) for name, _ in model.named_modules()):
        raise protocol.UnsupportedError("The model takes no sound")
    text = requests.text_of(request)
    written = partial(mlx_vlm.apply_chat_template, processor, model.config)
    with image_forms.sounds(request) as paths:
        prompt = written(text, num_audios=len(paths))
        if prompt == written(text):  # a twin's template knows only images
            prompt = written((getattr(processor, "audio_token", "") or "") * len(paths) + text)
        yield prompt, [], {"audio": paths}


@contextmanager
def counted_hits(cache: Any) -> Iterator[list[bool]]:
    """Whether each look-up in the vision cache found something."""
    hits: list[bool] = []

    def get(original: Any, *args: Any) -> Any:
        found = original(*args)
        hits.append(found is not None)
        return found

    with nullcontext() if cache is None else observing.wrapped((cache, "get", get)):
        yield hits
