"""Passes on rings, roles, MMAs and layouts."""
