"""The server's side of the three APIs: listen, read requests, write replies.

It shares no code with `wire`, the client's side, so that neither can hide the other's mistakes.
"""
