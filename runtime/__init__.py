"""Runs compiled programs on a GPU or on the simulator. Imports no MLIR."""
