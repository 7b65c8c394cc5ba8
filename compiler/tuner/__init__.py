"""Finds the fastest schedule by measuring, and keeps it for later compiles. docs/tuning.md describes it."""
