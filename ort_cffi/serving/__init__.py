"""`Batcher`, which stands on the public interface alone."""
