"""`Binding`: inputs and outputs that stay in place between runs."""
