"""The arrays that a program takes: NumPy, PyTorch, CuPy and DLPack."""
