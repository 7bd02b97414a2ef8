"""`trace`: what happens inside a model."""
