"""What is kept beside the hub client's own cache, so that a data set can be checked offline."""

import contextlib
import hashlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import quote

import msgspec
from msgspec import Struct


class HubFile(Struct, frozen=True):
    """A file as the hub lists it. A large file has a SHA-256, and any other only its git id."""

    size: int
    digest: str
    is_large: bool

    def matches(self, path: Path) -> bool:
        """Return whether `path` holds exactly this file."""
        git_header = b"blob %d\0" % self.size
        start = hashlib.sha256() if self.is_large else hashlib.sha1(git_header)
        with path.open("rb") as file:
            return hashlib.file_digest(file, lambda: start).hexdigest() == self.digest


class Listing(Struct, frozen=True):
    """One commit of a data set."""

    commit: str
    files: dict[str, HubFile]
    licence: str | None


class HubCache:
    """One data set's listings, and folders of links to the files that were chosen from it."""

    def __init__(self, repository: str) -> None:
        from huggingface_hub import constants

        assets = Path(constants.HF_ASSETS_CACHE).expanduser().absolute()
        self._folder = assets / "abreast" / repository

    def listing(self, revision: str) -> Listing | None:
        """Return what a commit, branch or tag held when it was last fetched."""
        try:
            return msgspec.json.decode(self._listing_path(revision).read_bytes(), type=Listing)
        except (OSError, msgspec.DecodeError):
            return None

    def remember(self, revision: str, listing: Listing) -> None:
        """Keep a listing under its commit, and under the name by which it was asked for."""
        for name in {revision, listing.commit}:
            if self.listing(name) != listing:  # a cache that is up to date may be read-only
                with _replacing(self._listing_path(name)) as draft:
                    draft.write_bytes(msgspec.json.encode(listing))

    def gather(self, commit: str, files: dict[str, Path]) -> Path:
        """Return a folder with only these files. The client's has all that were ever fetched."""
        choice = hashlib.sha256("\0".join(sorted(files)).encode()).hexdigest()[:12]
        folder = self._folder / f"{commit}-{choice}"
        for name, target in files.items():
            if (folder / name).resolve() != target.resolve():
                with _replacing(folder / name) as draft:
                    draft.symlink_to(os.path.relpath(target.resolve(), draft.parent.resolve()))
        return folder

    def _listing_path(self, revision: str) -> Path:
        return self._folder / "listings" / f"{quote(revision, safe='')}.json"


@contextlib.contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    """Yield a name to write to, then move it into place: runs may share the cache."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
