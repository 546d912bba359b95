"""Keeps the served stream fresh. Its successor is opened and made ready on the side, and takes its
place between two steps: after retraining, for a new head, and when a snapshot is due."""

import threading
import warnings
from contextlib import closing
from pathlib import Path

from metatgn.config import Device
from metatgn.errors import MetaTGNError, StorageError
from metatgn.runs import Stream
from metatgn.runs.folder import RunFolder, StoredRun
from metatgn.runs.journal import Journal
from metatgn.runs.open_run import LONGEST_TAIL

_SECONDS_FOR_OTHER_WRITERS = 10
_TAIL_SHARE = 0.1
"""A snapshot costs as much as the run is large, so a large run gets one less often."""


class Renewal:
    def __init__(self, path: Path, device: Device) -> None:
        """`path` may be a link, which is followed anew at each check."""
        self._path, self._device = path, device
        self.no_switch = threading.Lock()
        self.warning: str | None = None
        """Why the latest run at the path is not the one that is served."""
        self._seen = RunFolder(path).read(_version)
        self._tail_at_last_try = 0
        self.stream = self._opened()
        self._take_over_at_start()
        self.stream.warm_up()

    def check(self) -> None:
        try:
            version, is_finished = RunFolder(self._path).read(
                lambda stored: (_version(stored), stored.results is not None)
            )
            if is_finished and version != self._seen:
                self._renew()
                self._seen, self.warning = version, None
            elif version == self._seen and self._is_snapshot_due():
                self._renew()
        except (MetaTGNError, OSError) as error:
            if self.warning != (warning := f"Still serving the run as it was opened. {error}"):
                self.warning = warning
                warnings.warn(warning, stacklevel=1)

    def _is_snapshot_due(self) -> bool:
        holdings = self.stream.holdings
        longest = max(LONGEST_TAIL, _TAIL_SHARE * len(holdings.events))
        return holdings.tail > self._tail_at_last_try + longest

    def _renew(self) -> None:
        old = self.stream
        if self._is_snapshot_due() and self._path.resolve() == old.run.path:
            self._tail_at_last_try = old.holdings.tail
            opened = self._opened()
            opened.save()
            opened.journal.close()
        new = self._opened()
        shares_journal = new.journal.is_same_as(old.journal)
        is_child = new.parent and new.parent.training == old.holdings.training
        if not (shares_journal or is_child):
            raise StorageError(
                f"The run {new.run.path} was not trained with --init from the one that is served, "
                "so it lacks what has come since. Export this run, update that one with the "
                "file and --overlap skip, and then restart the server."
            )
        known = len(new.events)
        if new.run.path != old.run.path and not shares_journal:
            with closing(Journal(old.run.path)) as journal:  # so that little is left for the pause
                new.take_over(journal, known)
        new.warm_up()
        with self.no_switch:
            if not shares_journal:
                new.take_over(old.journal, known)
            new.catch_up()
            self.stream, self._tail_at_last_try = new, new.holdings.tail
        old.journal.close()

    def _opened(self) -> Stream:
        stream = Stream.open(self._path.resolve(), self._device, live=True)
        stream.journal.close()
        stream.journal.wait = _SECONDS_FOR_OTHER_WRITERS
        with stream.transaction():  # so that a folder that cannot be written is refused now
            return stream

    def _take_over_at_start(self) -> None:
        """A retrained run that nothing has updated yet gets what its parent has had meanwhile."""
        stream, parent = self.stream, self.stream.parent
        if not parent or stream.holdings.position or not RunFolder(Path(parent.path)).exists():
            return
        if RunFolder(Path(parent.path)).read(lambda stored: stored.training) == parent.training:
            with closing(Journal(Path(parent.path))) as journal:
                stream.take_over(journal, len(stream.events))


def _version(stored: StoredRun) -> object:
    return stored.weights_version, stored.head_version, stored.results is None
