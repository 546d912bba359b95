"""Where work runs: on how many threads, and on a device whose kernels can be trusted."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

from metatgn import _core
from metatgn.config import Device
from metatgn.errors import InputError
from metatgn.kernel_check import TOLERANCE, kernel_errors

_REINSTALL = "pip install --force-reinstall --no-deps --no-cache-dir ."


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
    if obstacle := cuda_obstacle():
        if name == "cuda":
            raise InputError(f"--device cuda is not available; --device cpu is. {obstacle}")
        if torch.cuda.is_available():
            warnings.warn(f"Running on the CPU. {obstacle}", stacklevel=2)
        return torch.device("cpu")
    return _checked(torch.device("cuda", torch.cuda.current_device()))


def cuda_obstacle() -> str | None:
    """Why the CUDA kernels cannot run here, and the fix. None if they can."""
    if not torch.cuda.is_available():
        if torch.version.cuda is None:
            return "This build of PyTorch has no CUDA support. To use a GPU, install one that has."
        return "PyTorch finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
    if not (built := _core.cuda_architectures()):
        return (
            "There is a GPU, but metatgn was built without CUDA. Install the CUDA toolkit (12 or "
            f"later), put nvcc on PATH, and run in metatgn's source folder: {_REINSTALL}"
        )
    major, minor = torch.cuda.get_device_capability()
    if 100 * major + 10 * minor < min(built):
        return (
            f"metatgn was built for newer GPUs than this one. Run in its source folder: "
            f"CUDAARCHS={major}{minor} {_REINSTALL}"
        )
    return None


def examine(device: torch.device) -> tuple[dict[str, float], str | None]:
    """Each kernel's error against the reference, and what is wrong if anything is."""
    try:
        errors = kernel_errors(device)
    except RuntimeError as error:
        return {}, (
            f"The kernels cannot run on {device}: {str(error).partition(chr(10))[0]}. Check that "
            "the GPU has free memory, and that its driver is as new as the nvcc that built metatgn."
        )
    if wrong := [name for name, error in errors.items() if error > TOLERANCE]:
        return errors, (
            f"The kernels give wrong results on {device} ({', '.join(wrong)}). "
            "Please report this with the output of `metatgn doctor`."
        )
    return errors, None


@cache
def _checked(device: torch.device) -> torch.device:
    if fault := examine(device)[1]:
        raise InputError(f"{fault} Use --device cpu meanwhile.")
    return device
