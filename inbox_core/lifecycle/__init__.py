"""Claim, lease, retry and reap: the life of a piece of work, whatever it is."""
