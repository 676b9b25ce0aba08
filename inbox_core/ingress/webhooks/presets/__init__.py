"""The providers that come with the library."""
