"""Passes for tensor cores that keep their accumulators in tensor memory."""
