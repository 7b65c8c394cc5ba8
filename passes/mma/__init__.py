"""Runs dots on Hopper's asynchronous tensor cores. `tensor_memory` does so on Blackwell's."""
