"""What this installation can run, and whether its kernels are right on this machine."""

import math
import platform
from dataclasses import dataclass
from importlib.metadata import distributions

import numpy as np
import torch

from metatgn import _core
from metatgn.devices import cuda_obstacle, examine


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
    """Why the CUDA kernels were not tried."""
    errors: dict[str, dict[str, float | None]]
    """By back end and kernel, against the reference. None where a result was not a number."""
    faults: list[str]
    ok: bool


def doctor() -> Diagnosis:
    """Check each kernel against plain PyTorch, on each device that can run it."""
    obstacle = cuda_obstacle()
    found = {name: examine(torch.device(name)) for name in ["cpu"] + ["cuda"] * (not obstacle)}
    faults = [fault for _, fault in found.values() if fault]
    return Diagnosis(
        versions={
            "metatgn": next((d.version for d in distributions(name="metatgn")), "not installed"),
            "python": platform.python_version(),
            "torch": str(torch.__version__),
            "numpy": np.__version__,
        },
        backends=[*(name for name, (_, fault) in found.items() if not fault), "reference"],
        instruction_sets=_core.instruction_sets(),
        cuda_architectures=[f"sm_{number // 10}" for number in _core.cuda_architectures()],
        gpu=torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        cuda_obstacle=obstacle,
        errors={
            name: {kernel: e if math.isfinite(e) else None for kernel, e in errors.items()}
            for name, (errors, _) in found.items()
        },
        faults=faults,
        ok=not faults,
    )
