"""The errors that metatgn raises. Each message names the cause and, where there is one, the fix."""


class MetaTGNError(Exception):
    """The base of every error that metatgn raises on purpose."""


class InputError(MetaTGNError, ValueError):
    """A file, a table or an option cannot be used as given."""


class StorageError(MetaTGNError):
    """A dataset or run is missing, damaged, too new, busy, or in the way of a write."""


class WriteError(StorageError):
    """The disk did not take a file. What was stored before is as it was."""


class TrainingError(MetaTGNError):
    """The model gave a loss or a score that is not a number."""


class WorkerError(MetaTGNError):
    """One of a run's workers has failed."""
