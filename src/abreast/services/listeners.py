"""Find a free port, and see where a program's processes listen."""

import contextlib
import ipaddress
import socket

import psutil


def free_port() -> int:
    """Return a loopback port that nothing listens on just now."""
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return int(listener.getsockname()[1])


def listeners_beyond_loopback(pid: int) -> list[str]:
    """Return the addresses at which another machine could connect to a process's descendants."""
    found = set()
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                sockets = process.net_connections("tcp")
                found |= {each.laddr for each in sockets if each.status == psutil.CONN_LISTEN}
    return sorted(f"{host}:{port}" for host, port in found if not _is_loopback(host))


def _is_loopback(host: str) -> bool:
    return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
