"""The destinations that come with the library."""
