"""Where work runs: on how many threads, and on a device whose kernels can be trusted."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import torch

from metatgn import _core
from metatgn.config import Device
from metatgn.errors import InputError
from metatgn.machine.kernel_check import TOLERANCE, kernel_errors

_REINSTALL = "pip install --force-reinstall --no-deps --no-cache-dir ."
_OLDEST_GPU = (6, 0)
"""The first compute capability with cooperative launches, which the tower needs."""
_OLDEST_GPU_OF_CUDA_13 = (7, 5)

# Parts of the CUDA runtime's messages, which are all that torch and the core pass on.
_OLD_DRIVER_ERRORS = (
    "driver version is insufficient",  # cudaErrorInsufficientDriver
    "not supported in the installed CUDA driver",  # cudaErrorCallRequiresNewerDriver
    "unsupported toolchain",  # cudaErrorUnsupportedPtxVersion
)
_NO_CODE_ERROR = "no kernel image is available"  # cudaErrorNoKernelImageForDevice


@contextmanager
def torch_threads(count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def choose_device(name: Device) -> torch.device:
    """`auto` is the current GPU if there are kernels for it, and otherwise the CPU."""
    if name not in ("auto", "cpu", "cuda"):
        raise InputError(f"--device is one of auto, cpu, cuda, not {name!r}.")
    if name == "cpu":
        return torch.device("cpu")
    obstacle = cuda_obstacle()
    if obstacle is None:
        gpu = torch.device("cuda", torch.cuda.current_device())
        obstacle = _checked(gpu).obstacle
        if obstacle is None:
            return gpu
    if name == "cuda":
        raise InputError(f"--device cuda is not available; --device cpu is. {obstacle}")
    if torch.cuda.is_available():
        warnings.warn(f"Running on the CPU. {obstacle}", stacklevel=2)
    return torch.device("cpu")


def cuda_obstacle() -> str | None:
    """Why the CUDA kernels are not worth trying here, and the fix. None if they are."""
    if not torch.cuda.is_available():
        if torch.version.cuda is None:
            return "This build of PyTorch has no CUDA support. To use a GPU, install one that has."
        return "PyTorch finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
    major, minor = capability = torch.cuda.get_device_capability()
    built = _core.cuda_architectures()
    if capability < _OLDEST_GPU:
        return f"This GPU has compute capability {major}.{minor}. The kernels need 6.0 or later."
    if not built:
        fix = _how_to_build("Install the CUDA toolkit (12 or later), put nvcc on PATH, and run")
        return f"There is a GPU, but metatgn was built without CUDA. {fix}"
    if 100 * major + 10 * minor < min(built):
        fix = _how_to_build("Run", f"CUDAARCHS={major}{minor} ")
        return f"metatgn was built for newer GPUs than this one. {fix}"
    return None


def _how_to_build(steps: str, variables: str = "") -> str:
    """Advice that ends in the command to install again. An old GPU needs other steps than these."""
    major, minor = capability = torch.cuda.get_device_capability()
    if capability < _OLDEST_GPU_OF_CUDA_13:
        steps = "Install the CUDA toolkit 12, as later ones cannot build for this GPU, and run"
        variables = f"CUDACXX=/path/to/cuda-12/bin/nvcc CUDAARCHS={major}{minor} "
    return f"{steps} in metatgn's source folder: {variables}{_REINSTALL}"


class Examination(NamedTuple):
    errors: dict[str, float]
    """Of each kernel, against the reference. Empty if they did not run."""
    fault: str | None = None
    """What is wrong, if the kernels fail or give wrong results."""
    obstacle: str | None = None
    """Why the driver cannot load the kernels, and the fix. This says nothing against them."""


def examine(device: torch.device) -> Examination:
    """Run each kernel beside the reference."""
    try:
        errors = kernel_errors(device)
    except RuntimeError as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        if obstacle := _loading_obstacle(cause):
            return Examination({}, obstacle=obstacle)
        fault = (
            f"The kernels cannot run on {device}: {cause}. Check that it has free memory, and "
            "otherwise report this with the output of `metatgn doctor`."
        )
        return Examination({}, fault)
    if wrong := [name for name, error in errors.items() if error > TOLERANCE]:
        fault = (
            f"The kernels give wrong results on {device} ({', '.join(wrong)}). "
            "Please report this with the output of `metatgn doctor`."
        )
        return Examination(errors, fault)
    return Examination(errors)


def _loading_obstacle(cause: str) -> str | None:
    """The fix, if this error of the CUDA runtime says that the build does not suit the machine."""
    if any(words in cause for words in _OLD_DRIVER_ERRORS):
        return (
            f"The GPU's driver is older than the CUDA toolkit that built metatgn ({cause}). "
            "Update the driver, or install a toolkit no newer than the CUDA version that "
            f"nvidia-smi shows (12 at least) and run in metatgn's source folder: {_REINSTALL}"
        )
    if _NO_CODE_ERROR in cause:
        fix = _how_to_build("With CUDAARCHS unset, run")
        return f"metatgn or PyTorch was not built for this GPU ({cause}). {fix}"
    return None


@cache
def _checked(device: torch.device) -> Examination:
    """A fault is not remembered, since memory that is taken now may be free later."""
    found = examine(device)
    if found.fault:
        raise InputError(f"{found.fault} Use --device cpu meanwhile.")
    return found
