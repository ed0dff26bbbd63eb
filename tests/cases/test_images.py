import functools
import http.server
import io
import itertools
import threading

import numpy as np
import PIL.Image
import pillow_heif
import pytest

from harness.cases.codes import LABELS, code_of, draw_code
from harness.cases.datasets import bundled_cases, load_dataset
from harness.cases.images import fetch, open_upright
from harness.cases.pages import draw_all
from harness.core.errors import UsageError
from harness.core.files import bundled
from harness.judge.scores import score

# Ink at the top left of white paper, so that every turn and flip shows.
PAGE = PIL.Image.new("RGB", (64, 32), "white")
PAGE.paste((0, 0, 0), (0, 0, 16, 16))
GREY = np.asarray(PAGE.convert("L"))
Turn = PIL.Image.Transpose
STORED = {2: Turn.FLIP_LEFT_RIGHT, 3: Turn.ROTATE_180, 6: Turn.ROTATE_90, 7: Turn.TRANSVERSE}


def distance(one, other):
    return np.abs(np.asarray(one, dtype=float) - np.asarray(other, dtype=float)).mean()


def loaded(image, path, **options):
    pillow_heif.register_heif_opener()
    image.save(path, **options)
    result = PIL.Image.open(io.BytesIO(load_dataset(path)[0].images[0].read()))
    assert (result.format, result.mode, dict(result.getexif())) == ("PNG", "RGB", {})
    return result


@pytest.mark.parametrize(
    "form",
    ["1.png", "P.png", "LA.png", "P.gif", "1.TIF", "CMYK.tiff", "CMYK.jpg", "RGB.webp", "RGB.heic"],
)
def test_every_mode_and_format_becomes_the_same_page(form, tmp_path):
    assert distance(loaded(PAGE.convert(form.split(".")[0]), tmp_path / form), PAGE) < 2


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "heic"])
@pytest.mark.parametrize("orientation", STORED)
def test_exif_orientation_is_applied_once(orientation, suffix, tmp_path):
    exif = PIL.Image.Exif()
    exif[0x0112] = orientation
    stored = PAGE.transpose(STORED[orientation])
    assert distance(loaded(stored, tmp_path / f"a.{suffix}", exif=exif.tobytes()), PAGE) < 2


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_sixteen_bit_grey_is_scaled_not_clipped(suffix, tmp_path):
    deep = PIL.Image.fromarray(np.full((4, 4), 100 * 257, dtype=np.uint16))
    assert loaded(deep, tmp_path / f"a.{suffix}").getpixel((0, 0)) == (100, 100, 100)


def test_black_ink_on_clear_black_is_laid_on_white(tmp_path):
    ink = PIL.Image.new("RGBA", PAGE.size)
    ink.putalpha(PIL.Image.fromarray(255 - GREY))
    assert distance(loaded(ink, tmp_path / "a.png"), PAGE) == 0


def test_too_many_pixels_are_refused_from_the_header_alone():
    for size in (b"13000 13000", b"90000 90000"):
        with pytest.raises(UsageError, match="limit"):
            open_upright(b"P5 " + size + b" 255 ")


def test_fetch_keeps_bytes_from_a_path_or_a_url(tmp_path):
    (tmp_path / "a b.png").write_bytes(b"as they are")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            url = f"http://127.0.0.1:{server.server_port}"
            for source in (
                f"{url}/a%20b.png",
                tmp_path / "a b.png",
                (tmp_path / "a b.png").as_uri(),
            ):
                assert fetch(source) == b"as they are"
            with pytest.raises(UsageError, match="HTTP 404"):
                fetch(f"{url}/gone.png")
        finally:
            server.shutdown()


@pytest.mark.parametrize(("size", "seed"), [((512, 512), 0), ((300, 700), 5)])
def test_code_cards_differ_strongly_even_at_56_pixels(size, seed):
    cards = [open_upright(draw_code(label, size, seed=seed).read()) for label in LABELS]
    assert {card.size for card in cards} == {size}
    small = [card.resize((56, 56)) for card in cards]
    assert min(distance(*pair) for pair in itertools.combinations(small, 2)) > 50
    assert len({code_of(label, seed) for label in LABELS}) == len(LABELS)


def test_the_committed_images_are_what_the_code_draws(tmp_path):
    draw_all(tmp_path)
    committed = sorted(bundled("datasets").rglob("*.png"))
    assert len(committed) == len(bundled_cases()) + len(LABELS)
    assert sum(path.stat().st_size for path in committed) < 3_000_000
    for path in committed:
        drawn = PIL.Image.open(tmp_path / path.relative_to(bundled("datasets")))
        # Another FreeType shades edges differently; one changed line of text gives more than this.
        assert distance(drawn, PIL.Image.open(path)) < 0.3, path


@pytest.mark.weights
def test_the_default_model_reads_the_readable_pages_and_loops_on_the_dense_one():
    from harness import stack
    from harness.core.cards import DEFAULT_MODEL, find_card

    card = find_card(DEFAULT_MODEL)
    model = stack.load(card.weights)
    for case in bundled_cases():
        answer = model.generate(case.request(card.prompt, 96).sampled(max_tokens=96))
        result = score(answer.text, case.reference)
        if case.name == "dense":
            assert result.repeats >= 5
        else:
            assert (answer.finish_reason, result.cer < 0.02) == ("stop", True), answer.text
