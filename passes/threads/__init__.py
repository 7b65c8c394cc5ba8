"""Passes that turn a kernel into the program of one thread."""
