"""The client's side of the three APIs: write requests, time the bytes of replies, and read them.

`http`, `link` and `poller` only note when bytes arrive. `reading` parses them after the reply.
"""
