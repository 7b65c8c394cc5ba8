"""Sends loads through rings in shared memory."""
