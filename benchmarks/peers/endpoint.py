"""Run the yardstick so that any tool's records can be joined to its log: endpoint.py YARDSTICK ...

Not every tool keeps a response's id, but all keep its count of prompt tokens. So each reply gets a
count of its own. The option `most=N` caps the length of replies. The timing is the yardstick's.
"""

import runpy
import sys
from time import monotonic

FIRST_KEY = 1000

yardstick = runpy.run_path(sys.argv.pop(1))


class KeyedReply(yardstick["Reply"]):
    """A reply whose count of prompt tokens is its serial number."""

    def __init__(self, link, path, body):
        super().__init__(link, path, body)
        key = FIRST_KEY + int(self.row["id"].rpartition("-")[2])
        self.row |= {"prompt_tokens": key, "bytes": len(body), "read": monotonic()}
        self.total = min(self.total, int(self.opt.get("most", self.total)))


yardstick["main"](KeyedReply)
