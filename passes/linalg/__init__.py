"""From linalg on whole tensors to `tile`. tile.py is the place to start reading. Internal."""
