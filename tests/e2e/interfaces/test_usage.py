"""Help, suggestions and completion."""

import re
import subprocess

import pytest

from harness import PROGRAM, ROOT, twinrun


def printed(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def completions(*words):
    line = f"source <({PROGRAM} completion bash); COMP_WORDS=(twinrun {' '.join(words)}); COMP_CWORD={len(words)}"
    return printed("bash", "-c", line + '; _twinrun; echo "${COMPREPLY[@]}"').split()


@pytest.mark.parametrize(
    ("words", "nearest"),
    [
        (["comapre"], "compare"),
        (["compare", "net.onnx", "--input", "x"], "--inputs"),
        (["compare", "net.onnx", "--test", "openvno"], "openvino"),
    ],
)
def test_a_slip_names_the_nearest(net, words, nearest):
    assert f"the nearest is {nearest}" in twinrun(*words, expect=2).error["message"]


def test_completion():
    assert completions("co") == ["compare", "completion"]
    assert completions("suite", "zoo", "--up") == ["--update-expectations"]
    assert completions("compare", "ne") == []


def test_every_command_has_examples_and_all_examples_use_real_options():
    helps = {name: printed(PROGRAM, name, "--help") for name in completions("''")}
    assert all(f"twinrun {name}" in text.partition("Examples:")[2] for name, text in helps.items())
    texts = [*helps.values(), *(page.read_text() for page in [ROOT / "README.md", *ROOT.glob("docs/*.md")])]
    for name, rest in re.findall(rf"twinrun ({'|'.join(helps)}) ([^`\n|#]*)", "\n".join(texts)):
        for flag in re.findall(r"(?<= )--[a-z-]+", re.sub("'.*'", "", rest)):
            assert re.search(rf"{flag}\b(?!-)", helps[name].partition("Examples:")[0]), f"{name} {rest}"
