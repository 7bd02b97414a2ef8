"""`trace`: what happens inside a model. It stands on the public interface alone."""
