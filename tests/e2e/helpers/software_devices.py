"""Devices that are played in software: a Vulkan GPU by lavapipe, Qualcomm's NPU by its simulator, and Arm by qemu."""

import shlex
from contextlib import suppress
from pathlib import Path

import pytest

from other_releases import QNN, WEBGPU, environment

LAVAPIPE = "llvmpipe"  # Its name as a Vulkan device.
WEBGPU_SPEC = f"onnxruntime:provider=webgpu,lib={WEBGPU.folder}/onnxruntime/capi"
QNN_SPEC = f"onnxruntime:provider=qnn,lib={QNN.folder}/onnxruntime/capi"
NCNN_SPEC = "ncnn:config.use_vulkan_compute=1"
# IREE compiles for one kind of GPU, and its code is wrong on another. This target has subgroups of 16, and so has
# lavapipe with this variable.
IREE_SPEC = "iree:target=vulkan,flag=--iree-vulkan-target=valhall4"
WIDE_SUBGROUPS = ("LP_NATIVE_VECTOR_WIDTH", "512")


def lavapipe_variables():
    folder = environment("vulkan")
    # Of that environment's libraries, only the loader may be found.
    (folder / "loader").mkdir(exist_ok=True)
    with suppress(FileExistsError):
        (folder / "loader/libvulkan.so.1").symlink_to("../lib/libvulkan.so.1")
    return {
        "LD_LIBRARY_PATH": str(folder / "loader"),
        "VK_DRIVER_FILES": str(folder / "share/vulkan/icd.d/lvp_icd.x86_64.json"),
        # These two pass over a device in software unless they are told to take it.
        "GGML_VK_VISIBLE_DEVICES": "0",
        "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1",
        # With cooperative matrices, llama.cpp gets the last rows of some products wrong there.
        "GGML_VK_DISABLE_COOPMAT": "1",
    }


def require_qnn():
    if not QNN.is_installed():
        pytest.skip("to download Qualcomm's simulator is to accept its licence, so only .ci/full installs it")


def interpreter(command, variables):
    """A script for python=, since ssh passes no variables on. `command` is a line for the shell."""
    exports = shlex.join(f"{name}={value}" for name, value in variables.items())
    Path("python").write_text(f'#!/bin/sh\nexport {exports}\nexec {command} "$@"\n')
    Path("python").chmod(0o755)
    return Path("python").absolute()


def arm_python():
    """The script is also its sys.executable, so the Pythons that it starts are emulated too."""
    qemu, arm = environment("qemu"), environment("aarch64")
    variables = {
        "QEMU_CPU": "cortex-a76",
        "QEMU_LD_PREFIX": qemu / "aarch64-conda-linux-gnu/sysroot",
        "QEMU_SET_ENV": f"LD_LIBRARY_PATH={arm}/lib",
        "PYTHONHOME": arm,
    }
    emulator, python = (shlex.quote(str(each)) for each in (qemu / "bin/qemu-execve-aarch64", arm / "bin/python3"))
    return interpreter(f'{emulator} -0 "$0" {python}', variables)
