"""`Stream`: runs that carry state from one to the next."""
