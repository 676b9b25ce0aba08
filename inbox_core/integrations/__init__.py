"""Thin layers between the core and other libraries, each of which is an extra."""
