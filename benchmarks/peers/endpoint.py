"""Run the yardstick so that any tool's records can be joined to its log: endpoint.py YARDSTICK ...

Not every tool keeps a response's id, but all keep its count of prompt tokens. So each reply gets a
count of its own. The option `most=N` caps the length of replies. The timing is the yardstick's, but
the log also tells when the kernel had each request, which can be well before the yardstick read it.
"""

import runpy
import socket
import struct
import sys
import time

FIRST_KEY = 1000
SO_TIMESTAMPNS, TIMESPEC = 35, struct.Struct("@ll")

yardstick = runpy.run_path(sys.argv.pop(1))
arrivals: dict[int, float] = {}  # of each connection's latest request


class StampingSocket(socket.socket):
    """Notes the kernel's time of arrival when it reads the start of a request."""

    def listen(self, *backlog):
        """Ask for stamps, which its connections inherit."""
        self.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, True)
        super().listen(*backlog)

    def recv(self, size):
        """Read as usual."""
        data, stamps, _, _ = self.recvmsg(size, socket.CMSG_SPACE(TIMESPEC.size))
        if stamps and data.startswith(b"POST "):
            seconds, nanoseconds = TIMESPEC.unpack(stamps[0][2])
            age_ns = time.time_ns() - seconds * 10**9 - nanoseconds
            arrivals[self.fileno()] = time.monotonic() - age_ns / 1e9
        return data


class KeyedReply(yardstick["Reply"]):
    """A reply whose count of prompt tokens is its serial number."""

    def __init__(self, link, path, body):
        super().__init__(link, path, body)
        self.total = min(self.total, int(self.opt.get("most", self.total)))
        self.row |= {
            "prompt_tokens": FIRST_KEY + int(self.row["id"].rpartition("-")[2]),
            "bytes": len(body),
            "arrived": arrivals.pop(link.transport.get_extra_info("socket").fileno(), link.began),
            "read": time.monotonic(),
        }


socket.socket = StampingSocket  # the only way to reach asyncio's reads
yardstick["main"](KeyedReply)
