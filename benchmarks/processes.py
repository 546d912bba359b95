"""Runs the command line as a user would, and measures it from outside."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple


class Measured(NamedTuple):
    result: dict[str, Any]
    seconds: float
    peak_bytes: int


def command(home: Path, *arguments: object) -> Measured:
    program = [Path(sys.executable).with_name("metatgn"), *map(str, arguments), "--json"]
    environment, started = os.environ | {"METATGN_HOME": str(home)}, time.perf_counter()
    child = subprocess.Popen(
        program, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, env=environment, cwd=home
    )
    output = child.stdout.read()
    _, child.returncode, usage = os.wait4(child.pid, 0)
    if child.returncode:
        raise SystemExit(f"{program} failed: {output.decode()}")
    return Measured(json.loads(output), time.perf_counter() - started, 1024 * usage.ru_maxrss)
