"""Send finished runs to a results repository."""
