"""Choosing a device, the check on its first use, and `doctor`."""

import json

import pytest
import torch

from metatgn import _core
from metatgn.errors import InputError
from metatgn.machine import devices, kernel_check
from metatgn.memory import Tower, ops

CPU = torch.device("cpu")
OLD_DRIVER = "CUDA error: CUDA driver version is insufficient for CUDA runtime version"
OLD_PTX_COMPILER = "CUDA error: the provided PTX was compiled with an unsupported toolchain."
NO_IMAGE = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture(autouse=True)
def unchecked_devices():
    devices._checked.cache_clear()
    yield
    devices._checked.cache_clear()


def pretend_gpu(monkeypatch, built, capability=(9, 0)):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: capability)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "A GPU")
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


@pytest.mark.parametrize(
    ("built", "capability", "fix"),
    [
        ([], (7, 5), "nvcc on PATH"),
        ([800, 900], (7, 5), "folder: CUDAARCHS=75 pip"),
        ([750, 800, 900], (7, 0), "toolkit 12.*CUDACXX=.* CUDAARCHS=70 pip"),
        ([], (6, 1), "toolkit 12.*CUDACXX=.* CUDAARCHS=61 pip"),
        ([750, 800, 900], (5, 2), r"need 6\.0 or later\.$"),
        ([], (3, 7), r"need 6\.0 or later\.$"),
    ],
)
def test_a_gpu_without_kernels_says_how_to_get_them(monkeypatch, built, capability, fix):
    pretend_gpu(monkeypatch, built, capability)
    with pytest.raises(InputError, match=fix):
        devices.choose_device("cuda")
    with pytest.warns(UserWarning, match=fix):
        assert devices.choose_device("auto") == CPU


@pytest.mark.parametrize(
    ("error", "fix"),
    [
        (OLD_DRIVER, "Update the driver"),
        (OLD_PTX_COMPILER, "Update the driver"),
        (NO_IMAGE, "CUDAARCHS unset"),
    ],
)
def test_kernels_that_the_driver_cannot_load_leave_the_cpu(cli, monkeypatch, error, fix):
    def kernel_errors(device):
        if device.type == "cuda":
            raise RuntimeError(error)
        return {"attention": 0.0}

    pretend_gpu(monkeypatch, [800])
    monkeypatch.setattr(devices, "kernel_errors", kernel_errors)
    with pytest.warns(UserWarning, match=f"Running on the CPU.*{fix}"):
        assert devices.choose_device("auto") == CPU
    with pytest.raises(InputError, match=fix):
        devices.choose_device("cuda")
    found = cli.json("doctor")
    assert found["backends"] == ["cpu", "reference"] and fix in found["cuda_obstacle"]


def test_a_gpu_is_checked_until_it_passes_and_never_used_before(monkeypatch):
    pretend_gpu(monkeypatch, [800])
    outcomes = [{"attention": 0.0}, {"attention": 0.5}, RuntimeError("CUDA error: bad access")]

    def kernel_errors(_):
        if isinstance(outcome := outcomes.pop(), Exception):
            raise outcome
        return outcome

    monkeypatch.setattr(devices, "kernel_errors", kernel_errors)
    for message in (
        "cannot run on cuda:0: CUDA error: bad access",
        r"wrong results.*\(attention\)",
    ):
        with pytest.raises(InputError, match=message):
            devices.choose_device("auto")
    assert devices.choose_device("auto") == devices.choose_device("cuda") == torch.device("cuda:0")


@pytest.mark.parametrize(
    ("kernel", "output", "blamed"),
    [
        ("encode", "encoded", "GRU tower"),
        ("tower_forward", "rows", "tanh tower"),
        ("tower_backward", "d_own_weight", "captured step"),
        ("layer_forward", "embeddings", "attention"),
        ("layer_backward", "d_states", "attention"),
        ("decoder_backward", "d_embeddings", "decoder"),
        ("dyrep_forward", "rows", "DyRep tower"),
        ("dyrep_backward", "d_key_weight", "DyRep tower"),
        ("attention_forward", "context", "attention context"),
        ("attention_backward", "d_query", "attention context"),
        ("decoder_forward", "logits", "decoder"),
        ("move_rows", "target", "GRU tower"),
        ("sum_readers", "sums", "gather"),
        ("counts_forward", "outputs", "count layers"),
    ],
)
def test_the_check_notices_each_kernel_going_wrong(monkeypatch, kernel, output, blamed):
    spoil(monkeypatch, kernel, output, 1.02)
    assert blamed in devices.examine(CPU)[1]


def test_the_check_launches_every_kernel(monkeypatch):
    launched, launch = set(), ops.launch

    def record(kernel, **arguments):
        launched.add(kernel.__name__)
        launch(kernel, **arguments)

    monkeypatch.setattr(ops, "launch", record)
    kernel_check.kernel_errors(CPU)
    passes = {name for name in dir(_core) if name.endswith(("_forward", "_backward"))}
    assert launched == passes | {"encode", "move_rows", "sum_readers"}


def test_the_check_captures_a_tower_that_autograd_has_not_seen(monkeypatch):
    used, fresh = [], []
    forward, captured = Tower.forward, kernel_check.captured

    def record_use(tower, *arguments):
        used.append(tower)
        return forward(tower, *arguments)

    def record_capture(replay, *arguments):
        fresh.append(replay.tower not in used)
        return captured(replay, *arguments)

    monkeypatch.setattr(Tower, "forward", record_use)
    monkeypatch.setattr(kernel_check, "captured", record_capture)
    kernel_check.kernel_errors(CPU)
    assert fresh == [True]


def precisions():
    """Of products on a GPU and on the CPU, and by torch's older switch if it can tell."""
    try:
        older = torch.get_float32_matmul_precision()
    except RuntimeError:
        older = None
    backends = torch.backends
    return backends.cuda.matmul.fp32_precision, backends.mkldnn.matmul.fp32_precision, older


@pytest.fixture
def default_precision_afterwards():
    yield
    torch.set_float32_matmul_precision("highest")
    for switch in torch.backends, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul:
        switch.fp32_precision = "none"


@pytest.mark.usefixtures("default_precision_afterwards")
@pytest.mark.parametrize(
    "lower_precision",
    [
        lambda: torch.set_float32_matmul_precision("medium"),
        lambda: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
        lambda: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
        lambda: setattr(torch.backends, "fp32_precision", "tf32"),
    ],
    ids=["medium", "allow_tf32", "matmul", "everywhere"],
)
def test_the_check_runs_in_full_precision_and_keeps_the_users_choice(monkeypatch, lower_precision):
    during, launch = set(), ops.launch

    def record(kernel, **arguments):
        during.add(precisions())
        launch(kernel, **arguments)

    monkeypatch.setattr(ops, "launch", record)
    lower_precision()
    chosen = precisions()
    kernel_check.kernel_errors(CPU)
    assert during == {("ieee", "ieee", "highest")}
    assert precisions() == chosen


@pytest.mark.usefixtures("default_precision_afterwards")
def test_products_still_follow_the_global_precision_after_the_check():
    torch.backends.fp32_precision = "tf32"
    kernel_check.kernel_errors(CPU)
    torch.backends.fp32_precision = "ieee"
    assert precisions() == ("ieee", "ieee", "highest")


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
