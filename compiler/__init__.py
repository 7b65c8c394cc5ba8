"""Drives the passes from source to cubin. Internal: use `mlsysc.compile`."""
