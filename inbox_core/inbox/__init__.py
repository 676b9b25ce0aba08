"""Accepting messages, and handling them exactly once."""
