"""The text in the JSON that OCR engines and services write, in the order in which they wrote it."""

import jmespath
from jmespath.exceptions import JMESPathError

from harness.cases.columns import as_text
from harness.cases.labels.boxes import detection_label

_WRAPPERS = ("res", "prunedResult", "gt_parse", "body", "analyzeResult", "responses")
# Where each layout keeps its lines, as JMESPath. A line may be a list of words. Unlike a
# projection, `map` keeps what is missing, so that a near miss is not taken for a blank page.
_LINES = {
    "Donut": "text_sequence",
    "PaddleOCR's layout pipelines": "map(&block_content, parsing_res_list)",
    "PaddleOCR 3": "rec_text || rec_texts",
    "docTR": "pages[0].page_idx != null && map(&map(&value, words), pages[].blocks[].lines[])",
    "Surya": "map(&text, text_lines)",
    "pytesseract": "word_num && text",
    "Google Vision": "fullTextAnnotation.text || textAnnotations[0].description",
    "Textract": "Blocks[0].BlockType && Blocks[?BlockType=='LINE'].Text",
    "Azure Document Intelligence": "modelId && content",
    "Azure Read": "map(&text, (readResults || readResult.blocks)[].lines[])",
    "Mistral OCR": "map(&markdown, pages)",
    "OCR.space": "map(&ParsedText, ParsedResults)",
    "Baidu": "map(&words, words_result)",
    "a chat completion": "choices[0].message.content",
    "Ollama": "done && (message.content || response)",
}
_TEXT_KEYS = ("text", "text_content", "rec_text", "rec_txt", "txt")
_BOX_KEYS = {"bbox", "bbox_2d", "box", "boxes", "dt_boxes", "points", "polygon", "text_region"}
# Blocks with these keep some of the page's text under another key.
_MORE_TEXT = {"table_body", "list_items", "html", "res", "children"}


def page_text(value: object) -> str | None:
    """None for a layout that is not known."""
    if isinstance(value, dict):
        return _of_object(value)
    if not isinstance(value, list) or not value:
        return None
    if (text := detection_label(value)) is not None:
        return text
    if (text := blocks_text(value)) is not None:
        return text
    if _is_spotted(value):  # EasyOCR's [box, text, score], or PaddleOCR 2's [box, [text, score]]
        return as_text(value[1] if isinstance(value[1], str) else value[1][0], "text")
    parts = ["" if one is None else page_text(one) for one in value]  # None is a blank page
    return None if None in parts else "\n".join(filter(None, parts))


def _of_object(value: dict[str, object]) -> str | None:
    for expression in _LINES.values():
        try:
            found = jmespath.search(expression, value)
        except JMESPathError:
            continue
        lines = found if isinstance(found, list) else [found]
        words = [line if isinstance(line, list) else [line] for line in lines]
        if all(isinstance(word, str) for line in words for word in line):
            return as_text("\n".join(filter(None, map(" ".join, words))), "text")
    for name in _WRAPPERS:
        if name in value and (text := page_text(value[name])) is not None:
            return text
    return None


def blocks_text(blocks: object) -> str | None:
    """Records that each have a box, and text unless they are a picture. Models write these too."""
    texts: list[object] = []
    for block in blocks if isinstance(blocks, list) else ():
        if not isinstance(block, dict) or not block.keys() & _BOX_KEYS or block.keys() & _MORE_TEXT:
            return None
        texts += [block[name] for name in _TEXT_KEYS if name in block][:1]
    return "\n".join(as_text(text, "text") for text in texts) if texts else None


def _is_spotted(item: list[object]) -> bool:
    match item:
        case [[[int() | float(), int() | float()], _, _, _, *_], str() | [str(), _], *_]:
            return True
    return False
