"""Building, extending and compiling models, and operators written in Python."""
