"""`Batcher`: a scheduler for any kind of request, and the merging and splitting of feeds."""
