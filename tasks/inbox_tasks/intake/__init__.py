"""The fast way in for `accept.delay`: a queue that workers read in batches, beside their pool."""
