"""The Python functions and the commands have the same options."""

import inspect
from pathlib import Path

import pytest

import twinrun
from command_line import commands, flags
from python_api import typed_options

JOBS = [name for name in commands() if name != "completion"]  # That one serves shells, and has no function.
# Flags that need no keyword. --json is not among them: every function passes it, to get its result.
LEFT_OUT = {"--help": "a function has its docstring"}
# These were released with the type of compare's options, so type checkers let through keywords that only compare takes.
SHARES_OPTIONS_WITH = {"run": "compare", "diff": "compare"}
# What a function needs before its keywords.
POSITIONALS = {
    "compare": ["a.onnx"],
    "locate": ["a.onnx"],
    "fix": ["a.onnx"],
    "bisect": ["a.onnx"],
    "run": ["a.onnx"],
    "inspect": ["a.onnx"],
    "bench": ["a.onnx"],
    "diff": ["a", "b"],
    "apps": ["a", "b"],
    "watch": ["a"],
    "boxes": ["a", "b"],
    "score": ["coco", "a", "b"],
    "eval": ["a.yaml"],
    "quantize": ["a.yaml", "b.onnx"],
    "suite": ["a.yaml"],
    "cache": ["list"],
    "report": ["a.json"],
}


def keywords_of(function):
    """Each keyword, with a value that is not its default."""
    keywords = {key: True if hint is bool else "1" for key, hint in typed_options(function).items()}
    if "set" in keywords:
        keywords["set"] = {"limit": 1}
    for name, parameter in inspect.signature(function).parameters.items():
        if parameter.kind is parameter.KEYWORD_ONLY:
            keywords[name] = not parameter.default if isinstance(parameter.default, bool) else "1"
    return keywords


@pytest.fixture
def sent(job, monkeypatch):
    """The flags, with their values, that the function passes to the program when it is given every keyword."""
    spy = Path("spy").resolve()
    spy.write_text('#!/bin/sh\nprintf "%s\\n" "$@" > words\n')
    spy.chmod(0o755)
    monkeypatch.setenv("TWINRUN", str(spy))
    function = getattr(twinrun, job)
    with pytest.raises(twinrun.TwinrunError, match="no result"):
        function(*POSITIONALS.get(job, []), **keywords_of(function))
    return [word for word in Path("words").read_text().splitlines() if word.startswith("--") and word != "--"]


def name_of(word):
    return word.partition("=")[0]


@pytest.mark.parametrize("job", JOBS)
def test_every_flag_has_a_keyword(job, sent):
    assert sorted(flags(job).keys() - LEFT_OUT.keys() - set(map(name_of, sent))) == []


@pytest.mark.parametrize("job", JOBS)
def test_every_keyword_becomes_a_flag_that_the_program_takes(job, sent):
    known = {**flags(SHARES_OPTIONS_WITH.get(job, job)), **flags(job)}
    assert sorted(set(map(name_of, sent)) - known.keys()) == []
    assert [word for word in sent if ("=" in word) != known[name_of(word)].takes_value] == []
