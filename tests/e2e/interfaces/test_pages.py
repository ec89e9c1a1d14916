"""--html in a real browser, --markdown through a real parser, and `report` on saved results."""

import itertools
import json
import os
import subprocess
from pathlib import Path

import junitparser
import numpy as np
import pytest
from markdown_it import MarkdownIt

import nets
import programs
import scenes
import twinrun as api
from cases import save_case
from harness import PROGRAM, fake, script, twinrun
from media import picture, save_picture

HOSTILE = "</script><!--<script><img src=x onerror=alert(1)>\"'&amp; *b* [l](x) `c` | {{result}} 日本"


def titles(page):
    return " / ".join(page.locator("figure h3").all_inner_texts())


def column(table, index):
    return table.locator(f"tbody td:nth-child({index})").all_inner_texts()


@pytest.mark.slow
def test_compare_opens_with_the_verdict_and_the_cause(show, net):
    nets.classifier(lambda net, y: net.Softmax(y)).save("soft.onnx")
    page = show("compare", *net, "soft.onnx", expect="mismatch")
    assert all(
        words in page.locator("h1").inner_text() for words in ("MISMATCH", "soft.onnx on onnxruntime does not give")
    )
    assert {"Cause", "Try"} <= set(page.locator(".findings dt").all_inner_texts())
    assert titles(page) == "The outputs against rounding noise / How large the errors are / Where the error sits"
    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


def test_the_heat_map_and_the_histogram_show_the_errors_that_there_are(show):
    reference = np.random.default_rng(0).random((5, 7), np.float32)
    np.save("a.npy", reference)
    reference[3, 2] += 0.75
    reference[0, 6] = np.nan
    np.save("b.npy", reference)
    page = show("diff", "a.npy", "b.npy", expect="mismatch")
    cells = page.locator(".heat_map-figure rect title").all_text_contents()
    assert (len(cells), [each for each in cells if not each.endswith(": 0")]) == (35, ["0, 6: ∞", "3, 2: 0.75"])
    assert page.locator(".chart-figure path title").all_text_contents() == ["1 element off by 0.5 to 1"]


@pytest.mark.slow
def test_locate_draws_the_culprit_and_its_layers_can_be_searched(show, net):
    page = show("locate", *net, "--layers", "--test", fake(nodes={"tanh": "scale"}), expect="mismatch")
    assert [each[:4] for each in page.locator(".node.stands-out").all_inner_texts()] == ["tanh"]
    assert (page.locator(".node").count(), page.locator(".diagram path").count()) == (5, 5)
    assert "Error along the network" in titles(page)
    layers = page.locator(".table", has_text="own error/noise")
    layers.get_by_role("button", name="own error/noise").click(click_count=2)
    assert column(layers, 1)[0] == "MADE"


@pytest.mark.slow
def test_5000_layers(show):
    net = nets.Net()
    x = net.input("x", [8])
    for i in range(5000):
        x = net.Neg(x, name=f"/encoder/layers.{i // 10}/feed_forward/intermediate/Neg_{i}")
    page = show("compare", net.ending(x).save("deep.onnx"), "--layers", expect="match")
    assert Path("page.html").stat().st_size < 5e6
    page.get_by_role("searchbox").fill("neg_4321")
    assert page.get_by_role("status").inner_text() == "1 to 1 of 1"


def test_boxes_are_drawn_on_their_picture_worst_first(show):
    rows = [[10, 10, 50, 60, 0.9, 0], [80, 20, 120, 70, 0.8, 0]]
    for name in ("000000", "000001"):
        save_picture(f"pictures/{name}.png", picture())
    scenes.write_frames("ref", [rows, rows])
    scenes.write_frames("test", [rows, rows[:1]])
    page = show("boxes", "ref", "test", "--format", "xyxy", "--images", "pictures", expect="mismatch")
    assert "The detections of test differ from those of ref:" in page.title()
    worst = page.locator(".scenes figure").first
    assert (worst.locator("figcaption").inner_text(), worst.locator("image").count()) == (
        "000001: 1 matched, 1 missing, 0 extra",
        1,
    )
    assert worst.locator("polygon", has_text="missing").get_attribute("points") == "120 70 120 20 80 20 80 70"


def test_score_has_intervals_and_curves_whose_area_is_the_metric(show):
    labels = scenes.coco_labels(60, 4)
    for name, data in [
        ("t", labels),
        *((name, scenes.coco_detections(labels, 10, error)) for name, error in [("a", 0.05), ("b", 0.2)]),
    ]:
        Path(f"{name}.json").write_text(json.dumps(data))
    page = show("score", "coco", "t.json", "a.json", "b.json", expect=0)
    assert "The drop is real" in page.locator("h1").inner_text()
    assert (page.locator(".bars circle").count() > 5, "Precision against recall" in titles(page)) == (True, True)
    result = api.score("coco", "t.json", "a.json")
    (curve,) = result.json["report"]["sections"][0]["figures"][0]["series"]
    assert np.mean(curve["y"]) == pytest.approx(result.metrics[0]["AP50"], abs=1e-4)


def test_eval_shows_confusion_and_the_samples_that_flipped(show, net):
    nets.classifier(lambda net, y: net.Neg(y)).save("other.onnx")
    for i in range(6):
        save_picture(f"val/{i % 2}/{i}.png", picture(12, 12, i))
    sides = ["--on", "onnxruntime", "--on", "onnxruntime:model=other.onnx"]
    page = show("eval", "net.onnx", "--data", "val", "--set", "preprocess: [{normalize: {std: 255}}]", *sides, expect=0)
    assert "Confusion matrix" in titles(page)
    assert page.locator(".scenes image").count() == 6


@pytest.mark.slow
def test_bench_and_quantize(show, net):
    page = show(
        "bench", *net, "--on", "onnxruntime", "--on", "onnxruntime:opt=none", "--profile", "--iterations", 50, expect=0
    )
    assert all(words in titles(page) for words in ("How the latency is spread", "Time per layer"))
    np.save("x.npy", nets.image(batch=40))
    assert "Accuracy against latency" in titles(
        show("quantize", "net.onnx", "--data", "x.npy", "-o", "q.onnx", expect=0)
    )


@pytest.mark.slow
def test_a_suite_of_10000_cases_is_sorted_filtered_and_opened_by_keyboard(show):
    save_case("zoo/right")
    save_case("zoo/wrong", 1)
    saved = twinrun("suite", "zoo", "--shard", "1/1", expect=1).json
    right, wrong = saved["cases"]
    wrong.update(log="a long line of a log\n" * 200, change="broke", before={"stage": "compare", "how": "passed"})
    saved["cases"] = [{**(wrong if i % 2 else right), "model": f"models/case_{i}", "place": i} for i in range(10_000)]
    saved["provenance"]["settings"]["cases"] = "10000"
    Path("saved.json").write_text(json.dumps(saved))
    table = show("report", "saved.json", expect=1).locator(".table", has_text="Models by back ends")
    assert Path("page.html").stat().st_size < 5e6
    assert (column(table, 2)[0], column(table, 3)[0]) == ("FAILED: mismatch at compare", "BROKE")
    table.get_by_role("button", name="models/case_1").first.press("Enter")
    assert "4 of 4 elements" in table.locator("pre").inner_text()
    table.get_by_label("Filter by onnxruntime").select_option("passed")
    for _ in range(2):
        table.locator("th button").first.press("Enter")
    table.get_by_role("button", name="Next").press("Enter")
    assert (column(table, 1)[0], table.get_by_role("status").inner_text()) == ("models/case_9898", "51 to 100 of 5,000")


def hostile_suite():
    save_case("zoo/case")
    os.rename(b"zoo/case", b"zoo/<b>\xff\x1b[2J")
    return [
        "suite",
        "zoo",
        "--on",
        script(f"sys.stderr.write(bytes.fromhex('{HOSTILE.encode().hex()}').decode()); sys.exit(1)"),
    ]


@pytest.mark.slow
def test_users_text_stays_text_on_the_page(show, net):
    nets.classifier(lambda net, y: net.Neg(y, name=HOSTILE)).save("net.onnx")
    page = show("locate", *net, "--layers", "--test", fake(nodes={HOSTILE: "scale"}), expect="mismatch")
    assert HOSTILE in page.locator(".findings").inner_text()
    assert (page.locator("img").count(), page.locator("script").count()) == (0, 2)
    page = show(*hostile_suite(), expect=1)
    page.get_by_role("button", name="<b>\\xff\\x1b[2J").click()
    assert HOSTILE in page.locator("td pre").inner_text()


def test_users_text_stays_text_in_markdown_and_junit(net):
    nets.classifier(lambda net, y: net.Neg(y, name=HOSTILE)).save("net.onnx")
    twinrun("compare", *net, "--test", fake(nodes={"tanh": "scale"}), "--markdown", "r.md", expect=1)
    blocks = MarkdownIt().enable("table").parse(Path("r.md").read_text())
    parts = [part for block in blocks for part in block.children or []]
    assert HOSTILE in [part.content for part in parts]
    assert {part.content for part in parts if part.type == "html_inline"} <= {"<br>", "<sub>", "</sub>"}
    assert {part.type for part in parts} <= {"text", "html_inline", "strong_open", "strong_close"}
    twinrun(*hostile_suite(), "--junit", "r.xml", expect=1)
    ((case,),) = junitparser.JUnitXml.fromfile("r.xml")
    assert (case.name, HOSTILE in case.result[0].text) == ("<b>\\xff\\x1b[2J", True)


@pytest.mark.slow
def test_a_saved_result_gives_the_same_reports_and_status(net):
    def files(stem):
        return [f"--{form}={stem}.{form}" for form in ("json", "html", "markdown", "junit")]

    first = subprocess.run(
        [PROGRAM, "locate", *net, "--test", fake(nodes={"tanh": "scale"}), *files("a")], capture_output=True
    )
    again = subprocess.run([PROGRAM, "report", "a.json", *files("b")], capture_output=True)
    assert (again.returncode, again.stdout) == (1, first.stdout)
    for form in ("html", "markdown", "junit"):
        assert Path(f"b.{form}").read_text() == Path(f"a.{form}").read_text()
    assert json.loads(Path("b.json").read_text()) == json.loads(Path("a.json").read_text())
    both = api.report(api.compare("net.onnx"), "a.json", markdown="both.md")
    assert (both.verdict, "1 match, 1 mismatch" in Path("both.md").read_text()) == ("mismatch", True)


@pytest.mark.slow
def test_a_result_without_its_report_and_a_failure_have_pages(show, net):
    saved = twinrun("compare", *net, "--test", fake(nodes={"tanh": "scale"}), expect=1).json
    del saved["report"]
    Path("old.json").write_text(json.dumps(saved))
    assert "logits" in show("report", "old.json", expect="mismatch").locator("main").inner_text()
    assert "no such file" in show("compare", "absent.onnx", expect=2).locator("h1").inner_text()


@pytest.mark.slow
def test_apps_shows_both_inputs_and_both_sides_boxes_with_tags_that_lie_apart(show):
    programs.save_detector()
    commands = programs.command(threshold=0.7), programs.command(threshold=0.8, channels="bgr")
    page = show("apps", *commands, "--inputs", programs.save_photos(count=2), "--format", "xyxy", expect="mismatch")
    assert "feeds BGR" in page.locator("main").inner_text()
    captions = " ".join(page.locator(".scenes figcaption").all_inner_texts())
    assert all(words in captions.lower() for words in ("the reference", "the app", "difference"))
    scenes_with_tags = page.locator(".scenes svg:has(text)").all()
    assert len(scenes_with_tags) == 4
    for scene in scenes_with_tags:
        tags = [each.bounding_box() for each in scene.locator("text").all()]
        assert min(tag["height"] for tag in tags) >= 10
        for a, b in itertools.combinations(tags, 2):
            left = min(a, b, key=lambda tag: tag["x"])
            assert abs(a["y"] - b["y"]) > a["height"] / 2 or abs(a["x"] - b["x"]) > 0.9 * left["width"]
