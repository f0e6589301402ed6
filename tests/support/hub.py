"""A stand-in for the Hugging Face Hub on loopback, which the real client talks to.

    with running_hub(tmp_path / "hf") as hub:
        commit = hub.publish("owner/name", folder)  # or {"traces.jsonl": b"..."}

Inside the block, this process and its children use that hub and an empty cache.
"""

import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants

TOKEN = "hf_made_up_for_tests"
LARGE_SUFFIXES = (".jsonl", ".arrow", ".parquet", ".gz", ".xz", ".png")  # kept in Git LFS

_JSON = {"Content-Type": "application/json"}
_INFO = re.compile(r"/api/datasets/([^/]+/[^/]+)(?:/revision/([^/]+))?")
_TREE = re.compile(r"/api/datasets/([^/]+/[^/]+)/tree/([^/]+)")
_FILE = re.compile(r"/datasets/([^/]+/[^/]+)/resolve/([^/]+)/(.+)")


class Hub:
    def __init__(self):
        self.url = ""
        self.requests = []  # "METHOD path"
        self.gated = set()  # repositories whose files need TOKEN
        self.garbled = set()  # file names that are served with one byte changed
        self.lost = set()  # file names that are listed, but refused
        self.down = False  # hang up on every request
        self.refs = {}  # repository -> branch, tag or commit -> commit
        self.commits = {}  # commit -> files

    def publish(self, repository, files, *, ref="main", licence=None):
        """Commit a folder or a dict of contents, and return the commit, which `ref` may fix."""
        if isinstance(files, Path):
            paths = [path for path in sorted(files.rglob("*")) if path.is_file()]
            files = {path.relative_to(files).as_posix(): path.read_bytes() for path in paths}
        if licence:
            files = files | {"README.md": f"---\nlicense: {licence}\n---\n"}
        files = {name: d.encode() if isinstance(d, str) else d for name, d in files.items()}
        commit = hashlib.sha1(f"{repository} {len(self.commits)}".encode()).hexdigest()
        commit = ref if re.fullmatch("[0-9a-f]{40}", ref) else commit
        self.commits[commit] = files
        self.refs.setdefault(repository, {}).update(
            dict.fromkeys([ref, commit, commit[:7]], commit)
        )
        return commit

    def downloads(self):
        """The names of the files whose contents were asked for, sorted."""
        found = (_FILE.fullmatch(line.removeprefix("GET ")) for line in self.requests)
        return sorted(unquote(match[3]) for match in found if match)

    def answer(self, path, authorization):
        if not (match := _INFO.fullmatch(path) or _TREE.fullmatch(path) or _FILE.fullmatch(path)):
            return 404, {}, b""
        repository, revision, *name = map(unquote, match.groups("main"))
        if repository not in self.refs:
            return 401, {"X-Error-Message": "Invalid username or password."}, b""
        if not (commit := self.refs[repository].get(revision)):
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        files = self.commits[commit]
        if match.re is _TREE:
            return 200, _JSON, json.dumps([_tree_entry(*file) for file in files.items()]).encode()
        if match.re is _INFO:
            siblings = [_sibling(*file) for file in files.items()]
            info = {"id": repository, "sha": commit, "siblings": siblings}
            return 200, _JSON, json.dumps(info).encode()
        if repository in self.gated and authorization != f"Bearer {TOKEN}":
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        if (data := files.get(name[0])) is None or name[0] in self.lost:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit}, b""
        listed = _sibling(name[0], data)
        etag = listed["lfs"]["sha256"] if "lfs" in listed else listed["blobId"]
        body = b"?" + data[1:] if name[0] in self.garbled else data
        return 200, {"X-Repo-Commit": commit, "ETag": f'"{etag}"'}, body


def _sibling(name, data):
    listed = {"rfilename": name, "size": len(data)}
    if name.endswith(LARGE_SUFFIXES):
        sha256 = hashlib.sha256(data).hexdigest()
        listed["lfs"] = {"sha256": sha256, "size": len(data), "pointerSize": 130}
        data = f"oid sha256:{sha256}\n".encode()  # git holds a pointer, not the file
    return listed | {"blobId": hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()}


def _tree_entry(name, data):
    listed = _sibling(name, data)
    entry = {"type": "file", "path": name, "size": len(data), "oid": listed["blobId"]}
    if lfs := listed.get("lfs"):
        entry["lfs"] = {"oid": lfs["sha256"], "size": lfs["size"], "pointerSize": 130}
    return entry


class _Handler(BaseHTTPRequestHandler):
    def answer(self):
        hub, path = self.server.hub, urlsplit(self.path).path
        hub.requests.append(f"{self.command} {path}")
        if hub.down:
            return
        status, headers, body = hub.answer(path, self.headers["Authorization"])
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_GET = do_HEAD = answer  # noqa: N815

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def running_hub(home):
    """Serve an empty hub, and point the client at it, with its cache in the folder `home`."""
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        hub = server.hub = Hub()
        hub.url = f"http://127.0.0.1:{server.server_port}"
        places = {
            "HF_HOME": home,
            "HF_HUB_CACHE": home / "hub",
            "HF_TOKEN_PATH": home / "token",
        }
        # The client reads its variables once, on import, so its constants are set as well.
        for name, place in places.items():
            patch.setenv(name, str(place))
            patch.setattr(constants, name, str(place))
        patch.setenv("HF_ENDPOINT", hub.url)
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, hub.url)
        patch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        patch.setattr(constants, "ENDPOINT", hub.url)
        patch.setattr(constants, "HF_HUB_OFFLINE", False)
        for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_HUB_OFFLINE"):
            patch.delenv(name, raising=False)
        patch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
        patch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            server.shutdown()
