"""Backbones. A model is a cell for the tower, an embedding, and the decoder that all share."""

from metatgn.models.model import MODELS, Backbone, Model, build_model

__all__ = ["MODELS", "Backbone", "Model", "build_model"]
