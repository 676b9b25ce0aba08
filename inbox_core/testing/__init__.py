"""For applications' own tests."""

from inbox_core.testing.draining import drain

__all__ = ["drain"]
