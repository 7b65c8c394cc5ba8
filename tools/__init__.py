"""The `mlsysc` and `mlsysc-opt` commands. Internal."""
