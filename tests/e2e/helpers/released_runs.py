"""Tiny runs of every job, which between them fill every nested object of the JSON.

They work on a copy of released/project, which stands for a user's own files: a classifier, the same with one wrong
layer, data, boxes, configurations and a suite.
"""

import shutil

from released_lists import RELEASED

ARRAYS = "net.onnx --data images.npy --labels labels.npy"
BOTH = "--on onnxruntime --on onnxruntime:model=wrong.onnx --bootstrap 20"
PAIRED = f"{ARRAYS} {BOTH} --max-drop 0.01"
PILLARS = "--points lidar/clouds --pillar-size 1 --point-range 0,0,-1,99,99,1 --max-pillars 9"
BROKEN = "'exec:false {outputs}'"
SITE = "http://models.invalid"  # Only ever reached through a proxy on loopback.
TIMED = "net.onnx --batch 1 --warmup 1 --on onnxruntime"

# For each job, the exit status and the arguments of its runs. A run may read the result before it, as last.json.
RUNS = {
    "compare": [
        (1, "net.onnx wrong.onnx --inputs sample.npy --layers"),
        (1, "features.onnx one_channel.onnx --inputs sample.npy"),
        (1, "features.onnx doubled.onnx --inputs sample.npy"),
        (3, f"net.onnx --inputs sample.npy --test {BROKEN}"),
        (1, "stream.onnx leaky_stream.onnx --state next=state --steps 4"),
        (1, "words other_words --prompts prompts.txt --steps 4"),
    ],
    "locate": [(1, "net.onnx wrong.onnx --inputs sample.npy --layers --repro repro")],
    "fix": [
        (0, "net.onnx wrong.onnx --inputs sample.npy -o fixed.onnx"),
        (1, "stream.onnx leaky_stream.onnx --state next=state --steps 4 -o stream_fixed.onnx"),
    ],
    "selftest": [(0, "--on onnxruntime")],
    "run": [(0, "net.onnx --inputs sample.npy --precision fp16 --save recording")],
    "diff": [(1, "first.npz second.npz --boxes boxes")],
    "inspect": [(0, "net.onnx")],
    "boxes": [(1, f"lidar/a lidar/b --format lidar {PILLARS}"), (1, "lidar/a lidar/swapped --format lidar")],
    "score": [
        (1, "coco coco/truth.json coco/a.json coco/b.json --max-drop 0.01 --bootstrap 20"),
        (0, "kitti kitti/truth kitti/found"),
    ],
    "eval": [
        (1, PAIRED),
        (3, f"pictures.yaml --limit 5 --skip-bad --on onnxruntime --on {BROKEN}"),
        (0, f"{ARRAYS} --shard 1/2"),
        (0, "words --data prompts.txt --on onnxruntime --on onnxruntime:model=other_words --bootstrap 20"),
    ],
    "bench": [
        (0, f"{TIMED} --on onnxruntime:opt=none --threads 1 --iterations 500 --profile"),
        (3, f"{TIMED} --on {BROKEN} --iterations 10 --no-check"),
        (0, f"{TIMED} --iterations 10 --baseline last.json --max-slowdown 1e9"),
        (0, "words --prompts prompts.txt --steps 4 --iterations 10"),
    ],
    "quantize": [(0, f"{ARRAYS} --max-drop 0.5 --method minmax --weight-bits 7 --bootstrap 20 -o int8.onnx")],
    "suite": [(0, "zoo.yaml --locate --out journal"), (0, "zoo.yaml --shard 1/2 --baseline last.json")],
    "cache": [(3, "fetch net.onnx missing.onnx")],
}


def copy_project():
    shutil.copytree(RELEASED / "project", ".", dirs_exist_ok=True)
