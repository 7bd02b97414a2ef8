"""The runtime's values, and the one conversion between them and Python objects."""
