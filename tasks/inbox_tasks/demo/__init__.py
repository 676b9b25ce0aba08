"""The demo, and the private servers that it, the tests and the benchmarks run on."""
