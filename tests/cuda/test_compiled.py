"""What nvcc makes of the kernels."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

CSRC = Path(__file__).parents[2] / "csrc"
TARGETS = [
    "arch=compute_75,code=sm_75",
    "arch=compute_80,code=sm_80",
    "arch=compute_90,code=[sm_90,compute_90]",
]
USAGE = re.compile(
    r"entry function '(\w+)' for '(\w+)'.*?(\d+) bytes stack frame, (\d+) bytes spill stores"
    r".*?Used (\d+) registers",
    re.DOTALL,
)

pytestmark = pytest.mark.skipif(not shutil.which("nvcc"), reason="there is no nvcc")


def run(*command, **options):
    unsanitized = os.environ | {"LD_PRELOAD": ""}
    done = subprocess.run(command, env=unsanitized, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    """The folder of the compiler's intermediate files, and its report."""
    folder = tmp_path_factory.mktemp("nvcc")
    flags = (
        "-std=c++20 --expt-relaxed-constexpr --fatbin --keep --resource-usage -Werror all-warnings"
    )
    targets = [f"-gencode={target}" for target in TARGETS]
    sources = sorted(CSRC.glob("cuda/*.cu"))
    return folder, run("nvcc", *flags.split(), *targets, f"-I{CSRC}", *sources, cwd=folder)


def test_no_kernel_spills_registers_or_uses_a_stack(compiled, capsys):
    kernels = USAGE.findall(compiled[1])
    with capsys.disabled():
        print(f"\n{'kernel':32}target  registers  spilled bytes")
        for symbol, target, _, spilled, registers in kernels:
            name = re.sub(r"void |\(anonymous namespace\)|\w*::|\(\w.*", "", run("c++filt", symbol))
            print(f"{name.strip():32}{target:8}{registers:>9}{spilled:>15}")
    assert len(kernels) == 13 * len(TARGETS)
    assert {(stack, spilled) for _, _, stack, spilled, _ in kernels} == {("0", "0")}


def test_no_load_of_the_tower_escapes_the_grid_barrier(compiled):
    listings = [path.read_text() for path in compiled[0].glob("tower.*.ptx")]
    assert len(listings) == len(TARGETS)
    for listing in listings:
        assert "ld.acquire.gpu" in listing
        assert "ld.global.nc" not in listing  # It may be served from a stale cache.


def test_no_kernel_adds_floats_with_atomics(compiled):
    listings = [path.read_text() for path in compiled[0].glob("*.ptx")]
    assert listings
    assert not any(re.search(r"\b(atom|red)\.\S*f(32|64)", listing) for listing in listings)
