"""One request in, one timed and parsed reply out."""
