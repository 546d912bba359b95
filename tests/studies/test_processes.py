import multiprocessing
import subprocess
import sys

import psutil
from streams import flags

import metatgn
from metatgn.machine.devices import torch_threads
from metatgn.studies.runner import run_trials

EDGEBANK = {"models": "edgebank", "seeds": 30}


def test_workers_share_the_cores_and_a_killed_one_loses_no_trial(trial):
    trials, outcomes = [trial(model="edgebank", seed=seed) for seed in range(6)], {}
    with torch_threads(2):
        for ended, outcome in run_trials(trials, jobs=2):
            if not outcomes:
                multiprocessing.active_children()[0].kill()
            outcomes[ended] = outcome
    assert [outcomes[each].machine.partition(", ")[2] for each in trials] == ["1 thread(s)"] * 6
    assert trials[-1].stored().metrics["ap"] == trials[-1].run(threads=1).metrics["ap"]
    assert not multiprocessing.active_children()


def test_a_killed_driver_keeps_finished_trials_and_leaves_no_worker():
    program = "import sys; from metatgn.cli.app import main; main(sys.argv[1:])"
    arguments = map(str, ["reproduce", "table2", *flags(jobs=2, **EDGEBANK)])
    command = [sys.executable, "-c", program, *arguments]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as driver:
        next(line for line in driver.stderr if line.startswith("2/60"))
        workers = psutil.Process(driver.pid).children()
        driver.kill()
        # The workers hold the pipe too, so it ends only when the last of them has.
        driver.communicate(timeout=20)
    assert len(workers) >= 2
    study = metatgn.reproduce("table2", train=False, **EDGEBANK)
    assert 2 <= sum(not trial["error"] for trial in study.trials) < 60
