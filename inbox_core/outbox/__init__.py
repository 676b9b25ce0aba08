"""Emitting events in a transaction, and publishing them once it has committed."""
