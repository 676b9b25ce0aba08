"""Connections, transaction adapters, SQL functions and migrations."""
