"""Temporal graph networks with Memory Tower Augmentation."""
