"""The `tile` and `pipe` dialects, and the values that their attributes carry."""
