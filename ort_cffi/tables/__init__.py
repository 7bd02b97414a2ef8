"""Feeds from frames, columns, records and tokens, which `Session.prepare` makes."""
