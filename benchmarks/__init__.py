"""Measurements, compared only within one run. See docs/performance.md."""
