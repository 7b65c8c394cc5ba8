"""The passes, one file each, grouped by the level of IR that they work on."""
