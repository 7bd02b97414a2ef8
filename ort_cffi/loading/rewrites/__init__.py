"""Changes to a model's bytes that come before the runtime reads them."""
