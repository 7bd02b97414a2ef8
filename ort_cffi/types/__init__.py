"""Frozen data that describes models and values, and its display."""
