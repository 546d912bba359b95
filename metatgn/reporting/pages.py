"""`report`: a run or a study as one self-contained HTML page."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from metatgn.config import Device
from metatgn.errors import InputError
from metatgn.progress import Progress, silent
from metatgn.reporting.document import Document
from metatgn.reporting.study_files import study_document
from metatgn.storage import check_writable, replacing
from metatgn.studies.study import RECORD, Study

if TYPE_CHECKING:
    from metatgn.runs import RunLike


def report(
    subject: "RunLike | Study",
    out: str | os.PathLike[str],
    *,
    horizon: str | float | None = None,
    force: bool = False,
    device: Device = "auto",
    progress: Progress = silent,
) -> Path:
    """Write the page of a run or a study, or of the one in a folder. Returns its path."""
    path = Path(out)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"A report is an HTML page. End the name {path} with .html.")
    check_writable(path, force)
    page = _document(subject, horizon, device, progress).html()
    with replacing(path, force=force) as scratch:
        scratch.write_text(page, encoding="utf-8")
    return path


def _document(
    subject: "RunLike | Study", horizon: str | float | None, device: Device, progress: Progress
) -> Document:
    if isinstance(subject, str | os.PathLike) and subject and (Path(subject) / RECORD).exists():
        subject = Study.open(Path(subject))
    if isinstance(subject, Study):
        if horizon is not None:
            raise InputError("--horizon applies to a run, not to a study.")
        return study_document(subject)

    # Only a run needs torch.
    from metatgn.reporting.run_document import run_document
    from metatgn.runs import Run

    return run_document(Run.open(subject, device), horizon, progress)
