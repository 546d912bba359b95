"""Turns `--device` into a torch device on which the native kernels can be trusted."""

import torch

from metatgn import _core
from metatgn.config import Device
from metatgn.errors import InputError


def cuda_obstacle() -> str | None:
    """Why the CUDA kernels cannot run here, and the fix. None if they can."""
    if not torch.cuda.is_available():
        if torch.version.cuda is None:
            return "This build of PyTorch has no CUDA support. Install one that has."
        return "PyTorch finds no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES."
    if not getattr(_core, "cuda_architectures", ""):
        return (
            "There is a GPU, but metatgn was built without CUDA. Install the CUDA toolkit, put "
            "nvcc on PATH, and reinstall: pip install --force-reinstall --no-deps --no-cache-dir ."
        )
    return None


def choose_device(name: Device) -> torch.device:
    """`auto` is the current GPU if the kernels can run on it, and otherwise the CPU."""
    if name == "cpu":
        return torch.device("cpu")
    if obstacle := cuda_obstacle():
        if name == "cuda":
            raise InputError(f"--device cuda is not available. {obstacle} Or use --device cpu.")
        return torch.device("cpu")
    return torch.device("cuda", torch.cuda.current_device())
