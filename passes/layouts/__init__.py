"""Spreads tiles over threads, and moves or orders what passes between them."""
