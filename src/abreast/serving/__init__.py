"""The server's side of the three APIs: listen, read requests, write replies."""
