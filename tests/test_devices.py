"""Choosing a device, the check on its first use, and `doctor`."""

import json

import pytest
import torch

from metatgn import _core, devices
from metatgn.errors import InputError
from metatgn.memory import ops

CPU = torch.device("cpu")


def pretend_gpu(monkeypatch, built, capability=(9, 0)):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(_core, "cuda_architectures", lambda: built)


def spoil(monkeypatch, kernel, output, factor):
    """Make one kernel give wrong results."""
    launch = ops.launch

    def spoiled(which, **arguments):
        launch(which, **arguments)
        if which is getattr(_core, kernel):
            arguments[output].mul_(factor)

    monkeypatch.setattr(ops, "launch", spoiled)


def test_without_a_gpu_auto_is_the_cpu_and_cuda_is_refused(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert devices.choose_device("auto") == CPU
    with pytest.raises(InputError, match="--device cpu"):
        devices.choose_device("cuda")
    with pytest.raises(InputError, match="one of auto, cpu, cuda"):
        devices.choose_device("gpu")


@pytest.mark.parametrize(("built", "fix"), [([], "nvcc on PATH"), ([800, 900], "CUDAARCHS=75 pip")])
def test_a_gpu_without_kernels_says_how_to_get_them(monkeypatch, built, fix):
    pretend_gpu(monkeypatch, built, (7, 5))
    with pytest.raises(InputError, match=fix):
        devices.choose_device("cuda")
    with pytest.warns(UserWarning, match=fix):
        assert devices.choose_device("auto") == CPU


def test_a_gpu_is_checked_until_it_passes_and_never_used_before(monkeypatch):
    pretend_gpu(monkeypatch, [800])
    outcomes = [{"attention": 0.0}, {"attention": 0.5}, RuntimeError("CUDA error: old driver")]

    def kernel_errors(_):
        if isinstance(outcome := outcomes.pop(), Exception):
            raise outcome
        return outcome

    monkeypatch.setattr(devices, "kernel_errors", kernel_errors)
    devices._checked.cache_clear()
    for message in (
        "cannot run on cuda:0: CUDA error: old driver",
        r"wrong results.*\(attention\)",
    ):
        with pytest.raises(InputError, match=message):
            devices.choose_device("auto")
    assert devices.choose_device("auto") == devices.choose_device("cuda") == torch.device("cuda:0")
    devices._checked.cache_clear()


@pytest.mark.parametrize(
    ("kernel", "output", "blamed"),
    [
        ("encode", "encoded", "GRU tower"),
        ("tower_forward", "rows", "tanh tower"),
        ("tower_backward", "d_own_weight", "captured step"),
        ("layer_forward", "embeddings", "attention"),
        ("layer_backward", "d_states", "attention"),
        ("decoder_backward", "d_embeddings", "decoder"),
    ],
)
def test_the_check_notices_each_kernel_going_wrong(monkeypatch, kernel, output, blamed):
    spoil(monkeypatch, kernel, output, 1.02)
    assert blamed in devices.examine(CPU)[1]


def test_the_check_works_without_gradient_and_leaves_the_random_state_alone():
    before = torch.get_rng_state()
    with torch.inference_mode():
        assert devices.examine(CPU)[1] is None
    assert torch.equal(torch.get_rng_state(), before)


def test_doctor_reports_the_back_ends_and_their_errors(cli):
    found = cli.json("doctor")
    native = ["cpu"] if devices.cuda_obstacle() else ["cpu", "cuda"]
    assert (found["ok"], found["backends"]) == (True, [*native, "reference"])
    assert max(error for name in native for error in found["errors"][name].values()) < 1e-4


def test_doctor_fails_when_a_kernel_gives_nan(cli, monkeypatch):
    spoil(monkeypatch, "layer_forward", "embeddings", float("nan"))
    status, out, _ = cli.run("doctor", "--json")
    found = json.loads(out)
    assert (status, found["ok"], found["backends"]) == (1, False, ["reference"])
    assert found["errors"]["cpu"]["attention"] is None
    assert "not a number" in cli.run("doctor")[1]
