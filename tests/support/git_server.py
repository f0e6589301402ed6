"""Real git over smart HTTP with Basic auth, on loopback, with faults that a test can plant.

with running_git_server(folder) as server:
    url = server.create("bench-results")
    server.push_faults += [503, LOST]
"""

import base64
import contextlib
import os
import subprocess
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

WRITE_TOKEN = "writer-7f3a9c1e5b2d4f60"
READ_TOKEN = "reader-0d8e6b4a2c1f3e57"
LOST = "lost"  # the request takes effect, and its answer never arrives


def _environment():
    """Nothing of the user's git settings, or of those that a test plants for the product."""
    return {
        "PATH": os.environ["PATH"],
        "GIT_CONFIG_GLOBAL": os.devnull,
        "GIT_CONFIG_NOSYSTEM": "1",
    }


def git(folder, *arguments):
    """Run git as the repository's owner, and return what it prints."""
    identity = ["-c", "user.name=Owner", "-c", "user.email=owner@example.com"]
    command = ["git", "-C", str(folder), *identity, *map(str, arguments)]
    done = subprocess.run(command, env=_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@dataclass
class Request:
    method: str
    path: str
    authorization: str | None
    answer_bytes: int = 0


class GitServer(ThreadingHTTPServer):
    """Serves `root/NAME.git` at `/NAME.git`.

    Each push takes the next of `push_faults`, and each other request the next of `read_faults`:
    a status, LOST, or a function to call before the request is served.
    """

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.environment = root, _environment()
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.push_faults, self.read_faults = [], [], []
        self.redirect_to = None  # another origin, for requests that pass authentication
        self.speaks_version_2 = True

    def create(self, name="bench-results", branch="main"):
        """Make an empty repository, and return its URL."""
        git(self.root, "init", "--bare", "--template=", f"--initial-branch={branch}", f"{name}.git")
        git(self.folder(name), "config", "uploadpack.allowFilter", "true")
        return f"{self.origin}/{name}.git"

    def folder(self, name="bench-results"):
        return self.root / f"{name}.git"

    def commits(self, name="bench-results"):
        """Return the ids of every branch's commits, newest first."""
        return git(self.folder(name), "rev-list", "--all").split()

    def clone(self, into, name="bench-results"):
        git(self.root, "clone", self.folder(name), into)
        return into


@contextlib.contextmanager
def running_git_server(root):
    root.mkdir(parents=True, exist_ok=True)
    with GitServer(root) as server:
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server, body = self.server, self._body()
        self.seen = Request(self.command, self.path, self.headers["Authorization"])
        server.requests.append(self.seen)
        repository = self.path.partition(".git/")[0].lstrip("/")
        if (token := self._password()) not in (WRITE_TOKEN, READ_TOKEN):
            return self._refuse(401, {"WWW-Authenticate": 'Basic realm="git"'})
        if server.redirect_to:
            return self._refuse(302, {"Location": server.redirect_to + self.path})
        if ".git/" not in self.path or not server.folder(repository).is_dir():
            return self._refuse(404)
        if "git-receive-pack" in self.path and token == READ_TOKEN:
            return self._refuse(403)
        # Before a large push, git probes with a request that is empty.
        is_push = self.path.endswith("/git-receive-pack") and body != b"0000"
        faults = server.push_faults if is_push else server.read_faults
        fault = faults.pop(0) if faults else None
        if isinstance(fault, int):
            return self._refuse(fault)
        if callable(fault):
            fault()
        answer = self._backend(body)
        if fault == LOST:
            self.close_connection = True
            return None
        return self._answer(*answer)

    def do_POST(self):
        self.do_GET()

    def log_message(self, *_):
        pass

    def _password(self):
        scheme, _, encoded = self.headers.get("Authorization", "").partition(" ")
        return base64.b64decode(encoded).decode().partition(":")[2] if scheme == "Basic" else None

    def _body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:-2])
        self.rfile.readline()
        return b"".join(chunks)

    def _backend(self, body):
        server, (path, _, query) = self.server, self.path.partition("?")
        environment = server.environment | {
            "GIT_PROJECT_ROOT": str(server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", "") if server.speaks_version_2 else "",
            "REMOTE_USER": "member",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "CONTENT_LENGTH": str(len(body)),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
        }
        done = subprocess.run(
            ["git", "http-backend"], input=body, env=environment, capture_output=True
        )
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return int(headers.pop("Status", "200")[:3]), headers, content

    def _refuse(self, status, headers=None):
        """Answer in plain text that echoes the credentials, as a careless server does."""
        text = f"refused {self.headers['Authorization']} {self._password()}\n"
        self._answer(status, {"Content-Type": "text/plain"} | (headers or {}), text.encode())

    def _answer(self, status, headers, content):
        self.seen.answer_bytes = len(content)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)
