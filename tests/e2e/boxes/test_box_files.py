"""Boxes in every form that people save them in, and as outputs of a model."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import parser

import scenes
from harness import script, twinrun

ROWS = [["10.25", "20.5", "110.75", "220.125", "0.9125", "1"], ["300.5", "40.25", "350.5", "90.75", "0.5375", "0"]]
ARRAY = np.array(ROWS, float)


def lines(separator=" ", end="\n", rows=ROWS):
    return "".join(separator.join(row) + end for row in rows)


FORMS = {
    "commas": lines(", "),
    "semicolons and decimal commas": lines(";").replace(".", ","),
    "spaces and decimal commas": lines().replace(".", ","),
    "tabs, blanks and CRLF": "\r\n" + lines("\t", " \r\n\r\n"),
    "CR": lines(end="\r"),
    "byte-order mark": "\ufeff" + lines(","),
    "quotes": lines(",", rows=[[f'"{cell}"' for cell in row] for row in ROWS]),
    "comment, title and header": "# made today\nDetections\nxmin,ymin,xmax,ymax,conf,cls\n" + lines(","),
    "header with another order": "class score y2 x2 y1 x1\n" + lines(rows=[row[::-1] for row in ROWS]),
    "pandas": ",0,1,2,3,4,5\n" + lines(",", rows=[[str(i), *row] for i, row in enumerate(ROWS)]),
    "tensor": "pred_boxes: " + repr(torch.tensor(ARRAY))[:-1].replace("0.9125,", "0.9125,\n") + ", device='cuda:0')",
    "numpy": str(ARRAY),
    "lists": "\n".join(map(str, ARRAY.tolist())),
}


@pytest.mark.parametrize("form", [*FORMS, "utf-16"])
def test_other_ways_to_save_read_as_the_clean_file(form):
    np.save("clean.npy", ARRAY)
    Path("other.csv").write_bytes(FORMS[form].encode() if form in FORMS else lines().encode(form))
    result = twinrun("boxes", "clean.npy", "other.csv", "--format", "xyxy", expect="match")
    assert (result.json["totals"]["matched"], result.notes) == (2, "")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lines() + "1 2 x 4\n", 'b.txt:3: x2 is "x"'),
        ("\n1 2 3\n", "b.txt:2: the row has 3 values"),
        ("1,2,,4\n", "b.txt:1: x2"),
        ("1 2 3 4 7 0.9\n", "If that is a score"),
        ("tensor([[1, 2, 3, 4],\n ...,\n [1, 2, 3, 4]])", "b.txt:2: the print is shortened"),
        ("tensor([[1, 2, 3, 4]])\ntensor([1, 2, 3, 4])", "a second array"),
        ("tensor([[1, 2, 3, 4],", "never closed"),
        ("[1, 2, 3, 4] 0.9 1", "0.9 stands outside"),
        ("x,y,w,h\n1,2,3,4", "headed 'w'"),
        (lines(",") + "#DIV/0!,2,3,4", "b.txt:3: x1"),
        ("Segmentation fault\n", "neither a box nor a header"),
        ("idx y1 x1 q r\n1 2 3 4 5", "headed 'x1'"),
    ],
)
def test_a_bad_row_gives_its_file_and_line(text, message):
    Path("a.txt").write_text(lines())
    Path("b.txt").write_text(text)
    assert message in twinrun("boxes", "a.txt", "b.txt", "--format", "xyxy", expect=2).error["message"]


def test_formats_can_be_mixed():
    scenes.write_frames("xyxy", [ROWS])
    sizes = ARRAY[:, 2:4] - ARRAY[:, :2]
    scenes.write_frames("yolo", [np.column_stack([ARRAY[:, 5], ARRAY[:, :2] + sizes / 2, sizes, ARRAY[:, 4]])], "g")
    found = [
        {"image_id": 0, "category_id": row[5], "bbox": [*row[:2], *size], "score": row[4]}
        for row, size in zip(ARRAY, sizes, strict=True)
    ]
    Path("coco.json").write_text(json.dumps(found))
    Path("all.csv").write_text(lines(",", rows=[["0", *row[::-1]] for row in ROWS]))
    for other in (
        ["yolo", "--test-format", "yolo"],
        ["coco.json"],
        ["all.csv", "--test-columns", "frame,class,score,y2,x2,y1,x1"],
    ):
        assert twinrun("boxes", "xyxy", *other, "--format", "xyxy", expect="match").json["totals"]["matched"] == 2


def test_empty_and_absent_frames():
    scenes.write_frames("a", [ROWS, [], ROWS])
    scenes.write_frames("b", [ROWS, []])
    Path("b/000001.txt").write_text("tensor([], size=(0, 6))")
    result = twinrun("boxes", "a", "b", "--format", "xyxy", expect="mismatch")
    assert [(frame["only_on"], frame["missing"]) for frame in result.json["frames"]] == [
        (None, 0),
        (None, 0),
        ("reference", 2),
    ]
    assert "'000002'" in result.notes
    Path("c").mkdir()
    assert "holds no" in twinrun("boxes", "a", "c", "--format", "xyxy", expect=2).error["message"]
    Path("c/other.txt").write_text(lines())
    assert "no frame in common" in twinrun("boxes", "a", "c", "--format", "xyxy", expect=2).error["message"]


DETECTOR = """
<ir_version: 8, opset_import: ["" : 17]>
detector (float[30, 6] rows) => (float[N, 4] boxes, float[N] scores, int64[N] labels)
<int64[3] parts = {4, 1, 1}, int64[1] flat = {-1}, int64[3] batch = {1, -1, 4}, int64[3] one_class = {1, 1, -1},
 int64[1] most = {100}, float[1] overlap = {0.5}, float[1] least = {0.3}, int64 last = {2}>
{
    all_boxes, all_scores, all_labels = Split<axis = 1>(rows, parts)
    a = Reshape(all_boxes, batch)
    b = Reshape(all_scores, one_class)
    selected = NonMaxSuppression(a, b, most, overlap, least)
    kept = Gather<axis = 1>(selected, last)
    boxes = Gather(all_boxes, kept)
    c = Gather(all_scores, kept)
    scores = Reshape(c, flat)
    d = Gather(all_labels, kept)
    e = Reshape(d, flat)
    labels = Cast<to = 7>(e)
}
"""


@pytest.mark.slow
def test_compare_matches_boxes_in_any_order():
    random = np.random.default_rng(0)
    corners = random.uniform(0, 100, (30, 2))
    np.savez(
        "in.npz",
        rows=np.float32(np.column_stack([corners, corners + 30, random.random(30), random.integers(3, size=30)])),
    )
    onnx.save(parser.parse_model(DETECTOR), "net.onnx")
    start = "import onnxruntime as ort; b, s, l = ort.InferenceSession('net.onnx').run(None, dict(x))\n"
    plain = ["net.onnx", "--inputs", "in.npz", "--test"]
    named = ["--boxes", "boxes", "--scores", "scores", "--labels", "labels"]

    backwards = script(start + "save(boxes=b[::-1], scores=s[::-1], labels=l[::-1])")
    twinrun("compare", *plain, backwards, expect="mismatch")
    assert (
        twinrun("compare", *plain, backwards, *named, expect="match").comparison["checks"][0]["boxes"]["totals"][
            "matched"
        ]
        > 10
    )
    twinrun("compare", *plain, "openvino:precision=fp32", *named, expect="match")
    for fault, causes in (
        ("boxes=b[1:], scores=s[1:], labels=l[1:]", []),
        ("boxes=b, scores=s[::-1], labels=l", []),
        ("boxes=b, scores=s, labels=l + 1", ["class_offset"]),
    ):
        assert twinrun("compare", *plain, script(f"{start}save({fault})"), *named, expect="mismatch").causes == causes
    assert "'nothing'" in twinrun("compare", *plain, backwards, "--boxes", "nothing", expect=2).error["message"]


def test_diff_reads_only_the_rows_that_a_count_allows():
    boxes = np.stack([ARRAY, ARRAY])
    np.savez("a.npz", found=boxes, count=[2, 1])
    boxes[1, 1] = 7
    np.savez("b.npz", found=boxes, count=[2, 1])
    twinrun("diff", "a.npz", "b.npz", "--boxes", "found", "--box-count", "count", expect="match")
    twinrun("diff", "a.npz", "b.npz", "--boxes", "found", expect="mismatch")
