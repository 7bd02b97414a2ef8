"""What keeps the files that earlier releases stored readable."""
