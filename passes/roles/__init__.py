"""Splits a kernel's work between groups of warps that run side by side."""
