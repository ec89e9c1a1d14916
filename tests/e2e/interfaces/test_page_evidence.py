"""A page shows the evidence for its verdict first, tells its models apart, and draws like figures on one scale."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnxruntime import quantization

import nets
import programs
from harness import twinrun
from released_runs import ARRAYS, copy_project

pytestmark = pytest.mark.slow


def headings(page):
    """Of the figures and the tables, from the top down."""
    return page.locator("section h3").all_inner_texts()


def figure(page, title):
    return page.locator("figure", has=page.get_by_role("heading", name=title))


def rows(page, title):
    table = page.locator(".table", has=page.get_by_role("heading", name=title))
    return [row.locator("td").all_inner_texts() for row in table.locator("tbody tr").all()]


def marked_bars(drawn):
    """For each bar that is marked, its label and whether it reaches past its band."""
    tracks = drawn.locator(".bars > svg:has(+ .stands-out)").all()
    ends = [[box["x"] + box["width"] for box in map(type(t).bounding_box, t.locator("rect").all())] for t in tracks]
    labels = [track.evaluate("track => track.previousSibling.textContent") for track in tracks]
    return {label: bar > band for label, (band, bar) in zip(labels, ends, strict=True)}


def bar_lengths(drawn):
    return [bar.bounding_box()["width"] for bar in drawn.locator(".bars rect:not(.zone)").all()]


def int8_of(model):
    onnx.save(model, "float.onnx")
    quantization.quantize_static("float.onnx", "int8.onnx", nets.Calibration(), per_channel=True, reduce_range=True)
    return "int8.onnx"


def test_a_layer_that_fails_comes_before_the_outputs_that_match(show, net):
    model = nets.classifier().model()
    next(node for node in model.graph.node if node.name == "leaky").attribute[0].f = 0.2
    page = show("compare", *net, int8_of(model), expect="mismatch")
    assert headings(page)[:2] == ["The checks", "The layers against their limits"]
    assert rows(page, "The checks")[0][:2] == ["nodes", "MISMATCH"]
    assert marked_bars(figure(page, "The layers against"))["leaky"]
    assert rows(page, "The layers that are at fault")[0][0] == "leaky"
    matches = [each for each in headings(page) if each.endswith("match")]
    assert matches == headings(page)[-len(matches) :]
    assert all(each.endswith(": the outputs match") for each in matches)
    assert "Where the error sits" not in headings(page)


def test_weights_that_fail_alone_are_drawn_and_exact_outputs_are_not(show):
    for name, order in (("a.onnx", [48, 49]), ("b.onnx", [49, 48])):
        net = nets.Net()
        table = net.weight(50, 16)[[*range(48), *order]]
        net.ending(net.Gather(table, net.input("ids", [1, 6], np.int64), name="embed")).save(name)
    np.save("ids.npy", np.arange(6)[None])
    page = show("compare", "a.onnx", "b.onnx", "--inputs", "ids.npy", expect="mismatch")
    assert headings(page)[:3] == ["The checks", "The weights against their limit", "The weights that are at fault"]
    assert marked_bars(figure(page, "The weights against")) == {"embed": True}


def test_a_shipped_file_that_differs_leads_the_checks(show):
    copy_project()
    shutil.copytree("words", "shipped")
    file = Path("shipped/tokenizer.json")
    file.write_text(file.read_text().replace('"a":1,"cat":2', '"a":2,"cat":1'))
    page = show("compare", "words", "shipped", "--prompts", "prompts.txt", "--steps", 4, expect="mismatch")
    check, verdict, _, finding = rows(page, "The checks")[0]
    assert (check, verdict, 'numbers "a"' in finding) == ("tokenizer", "MISMATCH", True)
    assert page.locator("figure").count() == 0
    assert "shipped/model.onnx on onnxruntime does not give the answers of words/model.onnx" in page.title()


def test_a_proof_that_is_lacking_leads_an_inconclusive_page(show, net):
    np.save("y.npy", np.random.default_rng(0).standard_normal((8, 16), np.float32))
    np.save("z.npy", np.load("y.npy") * np.float32(1.001))
    page = show("diff", "y.npy", "z.npy", "--precision", "int8", expect="inconclusive")
    assert (headings(page)[0], rows(page, "The checks")[0][1]) == ("The checks", "INCONCLUSIVE")


def test_a_match_below_fp32_shows_its_proof_and_no_colour_of_a_fault(show, net):
    page = show("compare", *net, int8_of(nets.classifier().model()), expect="match")
    assert {"The layers against their limits", "Error against a plain conversion"} & set(headings(page))
    assert page.locator(".stands-out, .flagged, .heat_map-figure:not(.neutral)").count() == 0


def test_fix_opens_with_the_repair_and_not_with_the_fault(show):
    copy_project()
    page = show("fix", "net.onnx", "wrong.onnx", "--inputs", "sample.npy", "-o", "fixed.onnx", expect="match")
    assert page.locator("dt").first.inner_text() == "Repair"
    assert "before the repair" in page.locator("h2").first.inner_text()


def test_namesakes_are_told_apart_by_as_many_folders_as_it_takes(show, net):
    models = [Path("runs", name, "out/model.onnx") for name in "ab"]
    for model in models:
        model.parent.mkdir(parents=True)
        shutil.copy("net.onnx", model)
    nets.classifier(lambda net, y: net.Neg(y)).save(models[1])
    results = [model.with_name("result.json") for model in models]
    for result in results:
        result.write_text(json.dumps(twinrun("compare", *models, *net[1:], expect="mismatch").json))
    page = show("report", results[0], expect="mismatch")
    for title in (page.locator("h1").inner_text(), page.locator("section > p").inner_text()):
        assert re.findall(r"[a-z/]+\.onnx", title) == ["b/out/model.onnx", "a/out/model.onnx"]
    titles = show("report", *results, expect="mismatch").locator("section h2").all_inner_texts()
    assert [("a/out/result.json:" in title, "b/out/result.json:" in title) for title in titles] == [
        (True, False),
        (False, True),
    ]


def test_sides_of_one_name_are_told_apart_by_their_roles(show, net):
    page = show("compare", *net, "--ref", "onnxruntime", "--test", "onnxruntime", expect="match")
    assert "onnxruntime (the test side) gives the answers of onnxruntime (the reference)" in page.title()


def test_apps_has_a_short_title_and_keeps_both_sides_of_a_frame_in_one_row(show):
    programs.save_detector()
    commands = programs.command(threshold=0.7), programs.command(threshold=0.8)
    page = show("apps", *commands, "--inputs", programs.save_photos(count=2), "--format", "xyxy", expect="mismatch")
    assert "The app does not give the answers of the reference." in page.locator("h1").inner_text()
    tops = [each.bounding_box()["y"] for each in figure(page, "The boxes").locator(".scenes figure").all()]
    assert (len(tops), tops[::2]) == (4, tops[1::2])


def test_the_errors_of_two_test_sides_share_a_scale(show, net):
    tests = []
    for name, factor in (("near.onnx", 1.001), ("far.onnx", 2.0)):
        tests += ["--test", "onnxruntime:model=" + nets.classifier(lambda net, y, k=factor: net.Mul(y, k)).save(name)]
    page = show("compare", *net, *tests, expect="mismatch")
    near, far = figure(page, "The outputs against").all()
    assert max(bar_lengths(near)) < 0.8 * min(bar_lengths(far))
    for title in ("How large the errors are", "Where the error sits"):
        first, second = (each.locator(".legend, svg text").all_text_contents() for each in figure(page, title).all())
        assert first == second


def test_changes_and_confusions_share_their_scales_and_a_missed_gate_is_marked(show):
    copy_project()
    sides = ["--on=onnxruntime", "--on=onnxruntime:model=wrong.onnx", "--on=onnxruntime:opt=none"]
    page = show("eval", *ARRAYS.split(), *sides, "--bootstrap", 20, "--max-drop", 0.01, expect="mismatch")
    wrong, same = figure(page, "against onnxruntime").all()
    assert wrong.locator("svg text").all_text_contents() == same.locator("svg text").all_text_contents()
    assert ("missed" in wrong.locator(".stands-out").first.inner_text(), same.locator(".stands-out").count()) == (
        True,
        0,
    )
    assert "what the gate allows" in wrong.inner_text()
    assert "Missed" in page.locator(".findings dt").all_inner_texts()
    assert len(set(page.locator(".heat_map-figure .legend").all_inner_texts())) == 1


def test_a_change_by_rounding_lies_at_zero_and_each_unit_has_its_axis(show):
    copy_project()
    shutil.copytree("words", "nearly")
    model = onnx.load("words/model.onnx")
    for each in model.graph.initializer:
        if each.data_type == onnx.TensorProto.FLOAT:
            each.CopyFrom(
                onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(each) * np.float32(0.999999), each.name)
            )
    onnx.save(model, "nearly/model.onnx")
    sides = ["--on=onnxruntime", "--on=onnxruntime:model=nearly"]
    page = show("eval", "words", "--data", "prompts.txt", *sides, "--bootstrap", 20, expect=0)
    assert [each.split()[0] for each in headings(page)[:3]] == ["perplexity", "onnxruntime:model=nearly", "kl"]
    assert page.locator(".stands-out").count() == 0
    for track in page.locator(".bars > svg:has(circle)").all():
        dot, zero = (track.locator(tag).bounding_box() for tag in ("circle", "line"))
        assert dot["x"] + dot["width"] / 2 == pytest.approx(zero["x"], abs=2)


def test_axes_count_in_whole_numbers_and_name_a_zero(show):
    copy_project()
    page = show("locate", "net.onnx", "wrong.onnx", "--inputs", "sample.npy", "--layers", expect="mismatch")
    assert figure(page, "Error along the network").locator("svg text").first.text_content() == "0"
    counts = figure(page, "How large").locator("svg text[text-anchor=end]").all_text_contents()
    assert counts == ["0", "1", "2"]
