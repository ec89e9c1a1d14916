"""The command line keeps what was released. released_lists.py says how a release adds to the lists.

The facts are read from the program's help and from its refusals. If their wording changes, change how they are read
here, and leave the lists as they are.
"""

import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from command_line import arguments, commands
from harness import PROGRAM, twinrun
from released_lists import hold
from released_runs import ARRAYS, BROKEN, copy_project

# The help does not say what may be given more than once, so a release adds to this table by hand.
INPUTS = "--inputs=missing --shape=1 --dtype=int8 --fill=a=1"
CRITERIA = "--atol=1 --rtol=1 --min-cosine=1 --map=a=b --ignore-output=a --tolerance=score=1"
SELECTION = "--only=a --tag=a --exclude=b"
REPEATABLE = {
    "compare missing.onnx --boxes=a": f"--test=onnxruntime {INPUTS} {CRITERIA}",
    "locate missing.onnx": f"--test=onnxruntime {INPUTS} {CRITERIA}",
    "fix missing.onnx -o out.onnx": f"--test=onnxruntime --state=a=b {INPUTS} {CRITERIA}",
    "run missing.onnx --save=out": f"--precision=fp16 {INPUTS}",
    "diff missing missing --boxes=a": CRITERIA,
    "boxes missing missing --format=xyxy": "--tolerance=score=1",
    "score coco missing.json": "missing.json",
    "eval missing.yaml --slurm": "--on=onnxruntime --set={} --sbatch=a",
    "bench": f"missing.onnx --on=onnxruntime --batch=1 --threads=1 {INPUTS}",
    "quantize missing.yaml -o out.onnx": "--set={}",
    "suite missing.yaml --slurm": f"--on=onnxruntime --iree-config=missing.json --sbatch=a {SELECTION}",
    "cache fetch": f"missing.yaml {SELECTION}",
    "report": "missing.json",
}
# The options of back ends that take one of a few words.
KEYS_WITH_CHOICES = ("opt", "precision", "mode", "cache", "host_code", "compile", "io", "batch", "delegate")
# The program refuses the ? in each of these, and lists what may stand there.
CHOICES = [
    "bench net.onnx --precision ?",
    "boxes lidar/a lidar/b --degrees ?",
    "boxes lidar/a lidar/b --format ?",
    "boxes lidar/a lidar/b --format lidar --overlap ?",
    "boxes lidar/a lidar/b --format lidar --precision ?",
    "boxes lidar/a lidar/b --format lidar --test-format ?",
    "cache ?",
    "compare net.onnx --channels ?",
    "compare net.onnx --layout ?",
    "compare net.onnx --precision ?",
    "completion ?",
    "eval arrays.yaml --preset ?",
    "eval arrays.yaml --task ?",
    "quantize arrays.yaml -o out.onnx --method ?",
    "run net.onnx --save out --precision ?",
    "score ? coco/truth.json coco/a.json",
    "score coco coco/truth.json coco/a.json --iou-type ?",
]
ENDINGS = [
    "--help",
    "--version",
    "no-such-command",
    "compare --no-such-flag",
    "compare missing.onnx",
    "compare net.onnx --inputs sample.npy",
    "compare net.onnx wrong.onnx --inputs sample.npy",
    f"compare net.onnx --inputs sample.npy --test {BROKEN}",
    f"run net.onnx --on {BROKEN} --save out",
    "boxes lidar/a lidar/a --format lidar",
    "score coco coco/truth.json coco/a.json coco/b.json",
    "score coco coco/truth.json coco/b.json coco/a.json --max-drop 1",
    f"eval {ARRAYS} --reference 1",
    f"eval {ARRAYS} --model wrong.onnx --reference 1",
    "suite zoo.yaml --only wrong --expectations none.yaml",
    "cache verify",
    "fix net.onnx wrong.onnx --inputs sample.npy -o fixed.onnx --no-bench",
    "selftest --on onnxruntime",
]


def in_parallel(function, items):
    with ThreadPoolExecutor(4) as pool:
        return [fact for facts in pool.map(lambda item: list(function(item)), items) for fact in facts]


def refusal(*words):
    return twinrun(*words, expect=2).error["message"]


def listed_in(message):
    """The words of the list in a refusal, such as "--layout is '?'; it takes nchw, nhwc"."""
    listing = re.findall(r"; (?:\S+ takes|it has|it is|there are|there is for) (.*)", message)[-1]
    return re.split(", | and | or ", listing.partition(", and --")[0].replace("'", ""))


def argument_facts(command):
    yield f"{command} is a command"
    for place, each in enumerate(each for each in arguments(command) if not each.is_flag):
        yield f"{command} takes {each.name} at place {place}"
    for each in arguments(command):
        if each.is_required:
            yield f"{command} requires {each.name}"
        if not each.is_flag:
            continue
        for name in each.names:
            yield f"{command} takes {name} {'with a value' if each.takes_value else 'alone'}"
        # Only a default that is a value; one in words may be worded anew.
        if default := re.search(r"(\w+) \(default\)|\(default: (\d[\d./]*|onnxruntime)", each.help):
            yield f"{command} defaults {each.name} to {default[1] or default[2]}"


def backend_facts(name):
    def refused(options):
        spec = f"exec[{options}]:true {{outputs}}" if name == "exec" else f"{name}:{options}"
        return refusal("run", "net.pt2" if name == "torch" else "net.onnx", "--on", spec, "--save", f"out-{name}")

    for key in listed_in(refused("?=1")):
        yield f"{name} takes {key}="
        if key in KEYS_WITH_CHOICES:
            yield from (f"{name} takes {key}={value}" for value in listed_in(refused(f"{key}=?")))


def command_and_flags(fact):
    return " ".join([fact.split()[0], *re.findall(r"--[\w-]+", fact)])


def test_arguments():
    own = [f"twinrun takes {name} alone" for each in arguments() if each.is_flag for name in each.names]
    hold("commands.txt", own + in_parallel(argument_facts, commands()), command_and_flags)


@pytest.mark.parametrize("command", REPEATABLE, ids=lambda command: command.split()[0])
def test_arguments_that_may_be_repeated(command):
    # The file is looked for only once all arguments have been taken.
    assert "missing" in refusal(*command.split(), *sorted(REPEATABLE[command].split() * 2))


def test_choices():
    copy_project()
    choices = in_parallel(lambda line: (line.replace("?", each) for each in listed_in(refusal(*line.split()))), CHOICES)
    hold("choices.txt", choices, lambda fact: " ".join(word for word in fact.split() if not re.search("[./]", word)))


def test_options_of_back_ends():
    copy_project()
    Path("net.pt2").touch()
    names = listed_in(refusal("run", "net.onnx", "--on", "?", "--save", "out"))
    hold(
        "backends.txt",
        in_parallel(backend_facts, [name.partition(":")[0] for name in names]),
        lambda fact: fact.replace(" takes ", " "),
    )


def test_exit_statuses():
    def ending(line):
        yield f"{line} exits with {subprocess.run([PROGRAM, *shlex.split(line)], capture_output=True).returncode}"

    copy_project()
    hold("statuses.txt", in_parallel(ending, ENDINGS), lambda fact: "")
