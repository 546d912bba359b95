"""What a model is asked to learn: a dataset with its splits, encodings and negatives. No torch."""

from metatgn.task.task import DatasetLike, Task, dataset_or_default

__all__ = ["DatasetLike", "Task", "dataset_or_default"]
