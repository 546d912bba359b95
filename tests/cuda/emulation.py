"""A pytest plugin that puts the sanitized build, whose GPU is the emulator, in place of the core.

`make test-cuda` loads it.
"""

import ctypes
import importlib.util
import os
import sys
from pathlib import Path

import pytest
import torch
from torch.utils.dlpack import to_dlpack

(_path,) = Path(os.environ["METATGN_EMULATED"]).resolve().glob("_core.*.so")
_spec = importlib.util.spec_from_file_location("metatgn._core", _path)
sys.modules[_spec.name] = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[_spec.name])

_library = ctypes.CDLL(str(_path))
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_DEVICE_TYPE_OFFSET, _CUDA = 8, 2  # as DLPack fixes them

SCHEDULES = [(0, 25), (1, 26), (2, 3), (3, 8)]
"""A seed, and how many blocks the GPU holds. Width 100 needs 25 to keep its weights resident."""


def _as_if_on_gpu(tensor):
    capsule = to_dlpack(tensor)
    ctypes.c_int32.from_address(_pointer(capsule, b"dltensor") + _DEVICE_TYPE_OFFSET).value = _CUDA
    return capsule


def _launch(kernel, **arguments):
    if kernel.__name__ == "dyrep_forward":
        pytest.skip("there is no CUDA kernel to emulate: on a GPU this runs in plain torch")
    passed = {k: _as_if_on_gpu(v) if torch.is_tensor(v) else v for k, v in arguments.items()}
    kernel(device=0, stream=0, **passed)


def emulate(monkeypatch, seed, blocks):
    """Send CPU tensors to the CUDA kernels."""
    _library.emulate(seed, blocks)
    monkeypatch.setattr("metatgn.memory.ops.launch", _launch)
    monkeypatch.setattr("metatgn.memory.ops.on_host", lambda _: False)
