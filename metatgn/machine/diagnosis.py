"""What this installation can run, and whether its kernels are right on this machine."""

import math
import platform
from dataclasses import dataclass
from importlib.metadata import distributions

import numpy as np
import torch

from metatgn import _core
from metatgn.machine.devices import cuda_obstacle, examine


@dataclass(frozen=True)
class Diagnosis:
    versions: dict[str, str]
    backends: list[str]
    """Those that work here."""
    instruction_sets: list[str]
    """The builds of the CPU kernels that this processor can run. The first is used."""
    cuda_architectures: list[str]
    gpu: str | None
    cuda_obstacle: str | None
    """Why the CUDA kernels could not be tried, and the fix."""
    errors: dict[str, dict[str, float | None]]
    """By back end and kernel, against the reference. None where a result was not a number."""
    faults: list[str]
    ok: bool


def doctor() -> Diagnosis:
    """Check each kernel against plain PyTorch, on each device that can run it."""
    found = {"cpu": examine(torch.device("cpu"))}
    obstacle = cuda_obstacle()
    if obstacle is None:
        on_gpu = examine(torch.device("cuda"))
        obstacle = on_gpu.obstacle
        if obstacle is None:
            found["cuda"] = on_gpu
    faults = [result.fault for result in found.values() if result.fault]
    return Diagnosis(
        versions={
            "metatgn": next((d.version for d in distributions(name="metatgn")), "not installed"),
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "numpy": np.__version__,
        },
        backends=[*(name for name, result in found.items() if not result.fault), "reference"],
        instruction_sets=_core.instruction_sets(),
        cuda_architectures=[f"sm_{number // 10}" for number in _core.cuda_architectures()],
        gpu=torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        cuda_obstacle=obstacle,
        errors={
            name: {kernel: e if math.isfinite(e) else None for kernel, e in result.errors.items()}
            for name, result in found.items()
        },
        faults=faults,
        ok=not faults,
    )
