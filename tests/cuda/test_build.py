"""What CMake decides to build, given the tools that it finds. Nothing is compiled."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pybind11
import pytest

ROOT = Path(__file__).parents[2]
needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")


@pytest.fixture
def configure(tmp_path):
    """Gives CMake's messages, and each source's compiler command. `prelude` follows project()."""

    def run(*defines, prelude="", **variables):
        (tmp_path / "prelude.cmake").write_text(prelude)
        environment = {name: value for name, value in os.environ.items() if name != "CUDAARCHS"}
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        command = [
            *("cmake", "-GNinja", "-S", ROOT, "-B", tmp_path / "build", *defines),
            "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
            f"-DCMAKE_PROJECT_metatgn_INCLUDE={tmp_path / 'prelude.cmake'}",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
        ]
        environment |= {"PATH": path, "LD_PRELOAD": "", **variables}
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        entries = json.loads((tmp_path / "build" / "compile_commands.json").read_text())
        commands = {Path(entry["file"]).name: entry["command"] for entry in entries}
        return " ".join(done.stderr.split()), commands

    return run


def test_an_old_nvcc_leaves_cuda_out(configure, tmp_path):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text("#!/bin/sh\necho 'Cuda compilation tools, release 11.5, V11.5.119'\n")
    nvcc.chmod(0o755)
    messages, commands = configure(f"-DCMAKE_CUDA_COMPILER={nvcc}")
    assert "is not nvcc 12 or later" in messages
    assert "tower.cu" not in commands and "METATGN_CUDA" not in commands["kernels.cpp"]


def test_an_old_cmake_leaves_cuda_out(configure):
    messages, commands = configure(prelude="set(CMAKE_VERSION 3.25.1)")
    assert "CMake 3.25.2" in messages
    assert "tower.cu" not in commands


@needs_nvcc
def test_gpus_from_turing_on_are_built_for_by_default(configure):
    _, commands = configure()
    targets = set(re.findall(r"sm_\d+", commands["tower.cu"]))
    assert targets == {"sm_75", "sm_80", "sm_90"}
    assert "METATGN_CUDA" in commands["kernels.cpp"]


@needs_nvcc
def test_a_gpu_that_nvcc_cannot_target_leaves_cuda_out_and_is_named(configure):
    messages, commands = configure(CUDAARCHS="35")
    assert "CUDAARCHS=35" in messages
    assert "tower.cu" not in commands


def test_macos_gets_no_second_openmp_runtime(configure):
    _, commands = configure("-DMETATGN_CUDA=OFF", prelude="set(APPLE TRUE)")
    assert "-fopenmp" not in commands["team.cpp"]
