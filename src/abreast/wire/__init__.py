"""The client's side of the three APIs: write requests, time the bytes of replies, and read them.

`writers/` make a body of an `ask`, and `connecting` opens a `link` for it. `http`, `link` and
`poller` only note when bytes arrive. After the reply, `reading` parses them with one of the
`readers/`, and `usage` and `timing` give its figures.
"""
