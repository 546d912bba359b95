"""Threads that have to share a core. Nothing here is timed."""

import subprocess
import sys
from pathlib import Path

import pytest
from streams import communities

from metatgn import _core
from metatgn.config import Config
from metatgn.models import build_model
from metatgn.task import Task
from metatgn.training.blending import BlendTrainer

CROWDED = """
import os, time
import numpy as np
from metatgn import _core

def encode(threads):
    arrays = {"gaps": np.arange(4000.0), "frequencies": np.geomspace(1, 1e-6, 100)}
    arrays["encoded"] = np.empty((4000, 100), np.float32)
    _core.encode(threads=threads, **{name: array.__dlpack__() for name, array in arrays.items()})
    return arrays["encoded"]

def threads():
    return len(os.listdir("/proc/self/task"))

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
alone = encode(1)
calm = threads() + 1
while threads() <= calm:
    assert np.array_equal(encode(2), alone)
while threads() > calm:
    time.sleep(0.05)
"""


@pytest.mark.skipif(
    not Path("/proc/self/schedstat").exists(),
    reason="only Linux says how long a thread has queued",
)
def test_spinning_backs_off_while_threads_queue_and_no_result_changes():
    assert subprocess.run([sys.executable, "-c", CROWDED], timeout=120).returncode == 0


def test_each_step_of_a_fit_that_launches_no_kernel_looks_for_crowding(monkeypatch):
    steps, looks = [], []
    monkeypatch.setattr(_core, "back_off_if_crowded", lambda _: looks.append(len(steps)))
    config = Config(model="counts")
    task = Task.make(communities(600), config)
    BlendTrainer(build_model(config, task), task).epoch(1, lambda *step: steps.append(step))
    fitting = {i for i, (stage, *_) in enumerate(steps) if stage == "Fitting the counts"}
    assert len(fitting) > 10
    assert fitting <= set(looks)
