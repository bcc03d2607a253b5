"""Which points answer for which objects."""
