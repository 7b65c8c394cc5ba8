"""Chooses what the user left open in a schedule."""
