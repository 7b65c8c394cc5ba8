"""The `tile` and `pipe` dialects, and the values that their attributes carry."""

from mlsysc.dialects.library import context

IR_VERSION = 1
"""The version of the internal stages, from `pipe` down. A module records it as `mlsysc.version`."""

__all__ = ["IR_VERSION", "context"]
