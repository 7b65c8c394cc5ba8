"""Helpers for testing passes and kernels."""
