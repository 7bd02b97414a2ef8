"""From a model and options to a session of the runtime."""
