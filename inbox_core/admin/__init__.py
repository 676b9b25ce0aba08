"""Looking at records and changing them, within one tenant or across all."""
