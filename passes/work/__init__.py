"""Passes that map work items to CTAs."""
