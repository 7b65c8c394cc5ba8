"""Gives rings their place in shared memory."""
