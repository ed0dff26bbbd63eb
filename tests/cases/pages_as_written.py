"""One page of two lines, in the shape of each format that is read."""

import json

LINES = ["Ferry, at nine", 'Quay "4" & café']
TEXT = "\n".join(LINES)
CORNERS = [[[0, top], [90, top], [90, top + 9], [0, top + 9]] for top in (0, 20)]
BOXES = list(zip(CORNERS, LINES, strict=True))
ESCAPED = [line.replace("&", "&amp;").replace('"', "&quot;") for line in LINES]


def jsonl(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def each(key, **more):
    return [{key: line, **more} for line in LINES]


def marked(line_form, word_form):
    return "".join(line_form.format("".join(map(word_form.format, one.split()))) for one in ESCAPED)


CELLS = {
    "donut": {"gt_parse": {"text_sequence": TEXT}},
    "paddle labels": [{"transcription": line, "points": box} for box, line in BOXES],
    "paddle 2": [[[box, [line, 0.9]] for box, line in BOXES]],
    "paddle 3": {"res": {"input_path": "a.png", "rec_texts": LINES, "rec_scores": [1, 1]}},
    "paddle layout": {"parsing_res_list": each("block_content", block_label="text")},
    "easyocr": [[box, line, 0.9] for box, line in BOXES],
    "blocks": [*each("text", bbox=[0, 0, 9, 9]), {"bbox": [0, 0, 1, 1], "category": "Picture"}],
    "doctr": {
        "pages": [
            {
                "page_idx": 0,
                "blocks": [
                    {"lines": [{"words": [{"value": w} for w in x.split()]} for x in LINES]}
                ],
            }
        ]
    },
    "pytesseract": {"word_num": [0, 1], "text": ["", *TEXT.split()]},
    "google": {"responses": [{"fullTextAnnotation": {"text": TEXT}}]},
    "textract": {
        "Blocks": [*each("Text", BlockType="LINE"), {"BlockType": "WORD", "Text": "Ferry,"}]
    },
    "azure": {"analyzeResult": {"modelId": "prebuilt-read", "content": TEXT, "pages": [{}]}},
    "azure read": {"analyzeResult": {"readResults": [{"lines": each("text")}]}},
    "mistral": {"pages": [{"index": 0, "markdown": TEXT, "dimensions": {"dpi": 200}}]},
    "ocr.space": {"ParsedResults": [{"ParsedText": TEXT}]},
    "baidu": {"words_result": each("words")},
    "chat": {"choices": [{"message": {"role": "assistant", "content": TEXT}}]},
    "ollama": {"response": TEXT, "done": True},
}
_TSV = "level page_num block_num par_num line_num word_num left top width height conf text"
PAGES = {
    **{f"{name}: a_res.json": json.dumps(cell, indent=1) for name, cell in CELLS.items()},
    "printed: a.txt": repr([(box, line, 0.9) for box, line in BOXES]),
    "icdar: res_a.txt": "".join(
        f"{str([n for p in box for n in p])[1:-1]},{line}\n" for box, line in BOXES
    ),
    "hocr: a.hocr": "<html><title>No text</title><body><div class='ocr_page'><p class='ocr_par'>"
    + marked("<span class='ocr_line'>{}</span>", "<span class='ocrx_word'><em>{}</em></span>")
    + "</div></body></html>",
    "tesseract: a.tsv": "\t".join(_TSV.split())
    + "\n1\t1\t0\t0\t0\t0\t0\t0\t9\t9\t-1\t\n"
    + "".join(
        f"5\t1\t1\t1\t{number}\t1\t0\t0\t9\t9\t96.5\t{word}\n"
        for number, line in enumerate(LINES)
        for word in line.split()
    ),
    "alto: a.xml": "<alto><Layout><Page><TextBlock>"
    + marked("<TextLine>{}</TextLine>", '<String CONTENT="{}"/>')
    + "</TextBlock></Page></Layout></alto>",
    "page: a.xml": "<PcGts><Page><TextRegion>"
    + marked("<TextLine>{}</TextLine>", "<Word><TextEquiv><Unicode>{}</Unicode></TextEquiv></Word>")
    + "</TextRegion></Page></PcGts>",
}
_TURNS = [{"from": "human", "value": "<image>Read."}, {"from": "gpt", "value": TEXT}]
_BLOCKS = [{"order": number, "text": line} for number, line in enumerate(LINES)]
TABLES = {
    "csv: t.csv": 'File Name;Text\na.png;"' + TEXT.replace('"', '""') + '"\n',
    "donut: metadata.jsonl": jsonl({"file_name": "a.png", "gt": json.dumps(CELLS["donut"])}),
    "paddle: Label.txt": f"a.png\t{json.dumps(CELLS['paddle labels'])}\n",
    "sharegpt: t.json": json.dumps([{"id": 7, "image": "a.png", "conversations": _TURNS}]),
    "omnidocbench: t.json": json.dumps(
        [{"layout_dets": _BLOCKS, "page_info": {"image_path": "a.png"}}]
    ),
    "docvqa: t.json": json.dumps({"data": [{"image": "a.png", "answers": [TEXT]}]}),
    "by image: t.json": json.dumps({"a.png": TEXT}),
    "surya: results.json": json.dumps({"a": [{"text_lines": each("text")}]}),
}
