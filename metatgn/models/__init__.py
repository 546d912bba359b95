"""Backbones. A model is a cell for the tower, an embedding, and a decoder."""

from metatgn.models.backbones import MODELS, Backbone
from metatgn.models.model import Model, build_model

__all__ = ["MODELS", "Backbone", "Model", "build_model"]
