"""`doctor`"""

from dataclasses import asdict

import typer

import metatgn

from .output import Json, finish, table


def doctor(as_json: Json = False) -> None:
    """Show versions and back ends, and check each kernel. The status is 1 if one is wrong."""
    found = metatgn.doctor()
    facts = {
        **found.versions,
        "back ends": ", ".join(found.backends),
        "vector instructions": ", ".join(found.instruction_sets),
        "CUDA build": ", ".join(found.cuda_architectures) or "none",
        "GPU": found.gpu or "none",
    }
    errors = [
        (backend, kernel, "not a number" if error is None else f"{error:.1e}")
        for backend, kernels in found.errors.items()
        for kernel, error in kernels.items()
    ]
    finish(
        as_json,
        asdict(found),
        table("Installation", [], facts.items()),
        table("Kernels against plain PyTorch", ["back end", "kernel", "relative error"], errors),
        *filter(None, [found.cuda_obstacle]),
        *found.faults or ["Every kernel that can run here is right."],
    )
    if not found.ok:
        raise typer.Exit(1)
