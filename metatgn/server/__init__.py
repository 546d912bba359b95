"""A run as an HTTP service. docs/serving.md is the guide."""

from metatgn.server.serving import serve

__all__ = ["serve"]
