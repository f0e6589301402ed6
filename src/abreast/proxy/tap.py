"""The tap's program: one process passes bytes on, and another decodes the calls that have ended.

Its input is a line of `Orders`, then an empty line whenever the calls so far are wanted. Its output
is a line for each call, and an empty one in answer. It ends with its input.
`abreast record` is the same program with another decoder.
"""

import asyncio
import contextlib
import gc
import os
import queue
import socket
import sys
import threading
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import NoReturn

import msgspec

from abreast.host import new_loop
from abreast.proxy.decoding import decoded
from abreast.proxy.passing import Passage, Seen
from abreast.recipe.proxies import Proxy
from abreast.wire.connecting import destination_of
from abreast.wire.http import allow_many_sockets
from abreast.wire.link import ask_for_timestamps

_DECODER_NICENESS = 10
_ROOM_FOR_A_REQUEST = 4 << 20  # so that its last byte need not wait for a busy tap to read


class Orders(msgspec.Struct):
    """Where to listen, and where the upstream is. It may hold a proxy's password."""

    listener: int  # the descriptor of an inherited socket
    url: str
    ca_file: str | None = None
    proxy: Proxy | None = None


def run(decode: Callable[[Seen], msgspec.Struct]) -> None:
    """Run both processes. Bytes are passed on whatever becomes of the second."""
    orders = msgspec.json.decode(sys.stdin.buffer.readline(), type=Orders)
    listener, (receiving, sending) = socket.socket(fileno=orders.listener), Pipe(duplex=False)
    gc.freeze()
    if not (decoder := os.fork()):
        listener.close()
        sending.close()
        _decode(receiving, decode)
    receiving.close()
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # so that the output ends with the decoder
    ended: queue.SimpleQueue[Seen | bytes | None] = queue.SimpleQueue()
    (handing := threading.Thread(target=_hand_over, args=(ended, sending), daemon=True)).start()
    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(_serve(listener, orders, ended))
    ended.put(None)
    handing.join()
    sys.exit(1 if os.waitpid(decoder, 0)[1] else 0)


async def _serve(
    listener: socket.socket, orders: Orders, ended: queue.SimpleQueue[Seen | bytes | None]
) -> None:
    loop, passages = asyncio.get_running_loop(), set[Passage]()
    to, leaving = destination_of(orders.url, orders.ca_file, orders.proxy), asyncio.Event()

    def accept() -> None:
        try:
            sock, _ = listener.accept()
            sock.setblocking(False)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError:  # it has left again
            return
        Passage(sock, to, ended.put, passages)

    def listen_to_abreast() -> None:
        if os.read(sys.stdin.fileno(), 1):
            ended.put(b"")
        else:
            leaving.set()

    allow_many_sockets()
    listener.setblocking(False)
    ask_for_timestamps(listener)  # its connections inherit both
    with contextlib.suppress(OSError):  # Linux gives what it allows, and others refuse
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _ROOM_FOR_A_REQUEST)
    loop.add_reader(listener.fileno(), accept)
    loop.add_reader(sys.stdin.fileno(), listen_to_abreast)
    ended.put(b"")  # ready
    await leaving.wait()
    loop.remove_reader(listener.fileno())
    loop.remove_reader(sys.stdin.fileno())
    for passage in [*passages]:
        passage.close("open")


def _hand_over(ended: queue.SimpleQueue[Seen | bytes | None], pipe: Connection) -> None:
    """A thread waits for the decoder, so that the event loop never does."""
    with pipe:
        while (item := ended.get()) is not None:
            with contextlib.suppress(BrokenPipeError):
                pipe.send_bytes(msgspec.msgpack.encode(item) if isinstance(item, Seen) else item)


def _decode(pipe: Connection, decode: Callable[[Seen], msgspec.Struct]) -> NoReturn:
    os.nice(_DECODER_NICENESS)
    output = sys.stdout.buffer
    try:
        while True:
            data = pipe.recv_bytes()
            call = data and msgspec.json.encode(decode(msgspec.msgpack.decode(data, type=Seen)))
            with contextlib.suppress(BrokenPipeError):  # a recording outlasts a killed abreast
                output.write(call + b"\n")
                output.flush()
    except (EOFError, OSError):  # the first process has ended, perhaps in the middle of a call
        os._exit(0)  # without a flush, which could fail again


if __name__ == "__main__":
    run(decoded)
