"""A model's bytes, read and written without the runtime."""
