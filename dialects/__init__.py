"""The `tile` and `pipe` dialects, and the values that their attributes carry."""

from mlsysc.dialects.library import context

__all__ = ["context"]
