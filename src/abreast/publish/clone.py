"""A throwaway clone of a remote's default branch: read its files, add some, and push.

It has no work tree and no index, so ignore rules, filters and line-ending settings never apply.
"""

import io
import os
import shutil
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import IO

from abreast.publish.git import Git
from abreast.publish.remote import Remote

Content = bytes | Path

_LEAN = ("--depth=1", "--filter=blob:none")  # a file is fetched when it is read
_USUAL_BRANCHES = ("main", "master")


class Clone:
    """The tip of a branch. `head` is None if the branch is yet to be made."""

    def __init__(self, remote: Remote, scratch: Path, *, lean: bool) -> None:
        self._git = Git(remote, scratch / "clone.git")
        options = _LEAN if lean else ()
        self.head = self._clone(*options)
        if self.head is None and (branch := self._stand_in_for_default()):
            self.head = self._clone(*options, f"--branch={branch}")
        self._branch = os.fsdecode(self._git.run("symbolic-ref", "HEAD")).strip()
        listing = self._git.run("ls-tree", "-r", "-z", "HEAD") if self.head else b""
        rows = (os.fsdecode(row).split("\t", 1) for row in listing.split(b"\0") if row)
        self.blob_ids = {path: about.split()[2] for about, path in rows}

    def read(self, path: str) -> bytes | None:
        """Return a file's content, or None if there is no such file."""
        blob = self.blob_ids.get(path)
        return self._git.run("cat-file", "blob", blob) if blob else None

    def commit(self, files: Mapping[str, Content], message: str) -> str:
        """Commit files on top of `head`, byte for byte, and return the commit's id."""
        identity = self._git.ask("var", "GIT_COMMITTER_IDENT")
        identity = identity or f"abreast <abreast@localhost> {int(time.time())} +0000"
        with tempfile.TemporaryFile(dir=self._git.folder) as stream:
            stream.write(os.fsencode(f"commit {self._branch}\ncommitter {identity}\n"))
            _write_data(stream, message.encode())
            if self.head:
                stream.write(f"from {self.head}\n".encode())
            for path, content in files.items():
                escaped = b"".join(b"\\%03o" % byte for byte in os.fsencode(path))
                stream.write(b'M 100644 inline "%s"\n' % escaped)
                _write_data(stream, content)
            stream.seek(0)
            self._git.run("fast-import", "--quiet", stdin=stream)
        return self._git.run("rev-parse", self._branch).decode().strip()

    def push(self, commit: str) -> None:
        """Move the remote's branch forward to a commit."""
        # A thin pack would fetch old files to make deltas against.
        options = ("--quiet", "--no-thin", "--no-signed", "--recurse-submodules=no")
        self._git.run("push", *options, "--", self._git.remote.address, f"{commit}:{self._branch}")

    def _clone(self, *options: str) -> str | None:
        git = self._git
        shutil.rmtree(git.folder, ignore_errors=True)
        plain = ("--quiet", "--bare", "--no-local", "--single-branch", "--no-tags", "--template=")
        git.run("clone", *plain, *options, "--", git.remote.address, str(git.folder))
        return git.ask("rev-parse", "--verify", "--quiet", "HEAD^{commit}")

    def _stand_in_for_default(self) -> str | None:
        """Find the branch in use where the remote's HEAD names one that does not exist."""
        listed = self._git.run("ls-remote", "--heads", "--", self._git.remote.address).split()
        return next((b for b in _USUAL_BRANCHES if f"refs/heads/{b}".encode() in listed), None)


def _write_data(stream: IO[bytes], content: Content) -> None:
    with content.open("rb") if isinstance(content, Path) else io.BytesIO(content) as source:
        stream.write(b"data %d\n" % source.seek(0, os.SEEK_END))
        source.seek(0)
        shutil.copyfileobj(source, stream)
    stream.write(b"\n")
