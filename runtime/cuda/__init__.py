"""The GPU, through the CUDA driver API of cuda-python."""
