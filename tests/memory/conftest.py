import sys

import pytest
import torch

from metatgn import _core
from metatgn.machine.devices import cuda_obstacle

emulation = sys.modules.get("emulation")
BACKENDS = {
    **{name: name for name in _core.instruction_sets()},
    **({} if emulation or cuda_obstacle() else {"cuda": "cuda"}),
    **{f"emulated{i}": schedule for i, schedule in enumerate(getattr(emulation, "SCHEDULES", []))},
}


@pytest.fixture(params=BACKENDS)
def device(request, monkeypatch):
    """Where to put tensors, for each build of the kernels that can run here."""
    backend = BACKENDS[request.param]
    if isinstance(backend, tuple):
        emulation.emulate(monkeypatch, *backend)
    elif backend != "cuda":
        _core.use_instruction_set(backend)
    yield torch.device("cuda" if backend == "cuda" else "cpu")
    _core.use_instruction_set(_core.instruction_sets()[0])


@pytest.fixture(params=["cpu", *BACKENDS.keys() & {"cuda"}])
def torch_device(request):
    """Each kind of device, with its default kernels."""
    return torch.device(request.param)
