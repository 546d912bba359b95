"""Backbones. A model is a cell for the tower, an embedding, and a decoder."""

from metatgn.models.backbones import ATTENTION_OPTIONS, MEMORY_OPTIONS, MODELS, Backbone
from metatgn.models.decoders import Decoder
from metatgn.models.embeddings import Embedding
from metatgn.models.model import Model, build_model

__all__ = [
    "ATTENTION_OPTIONS",
    "MEMORY_OPTIONS",
    "MODELS",
    "Backbone",
    "Decoder",
    "Embedding",
    "Model",
    "build_model",
]
