"""Stores tiles a part at a time, which spares registers and lets TMA take them."""
