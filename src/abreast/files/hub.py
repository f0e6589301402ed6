"""Fetch tokenizers and data sets from the Hugging Face Hub, into its client's cache.

`huggingface_hub` is imported where it is used, because it is slow to load and seldom needed.
"""

import errno
import glob
import hashlib
import re
import sys
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self
from urllib.parse import unquote

from msgspec import Struct

from abreast.errors import InputError, first_few, suggest

HUB_PREFIX = "hf://"
COMMIT = re.compile(r"[0-9a-f]{40}")

_ADDRESS = re.compile(
    r"hf://datasets/(?P<repository>\w[\w.-]*/\w[\w.-]*)"
    r"(?:@(?P<revision>refs/(?:pr|convert)/[\w-]+|[\w.+%-]+))?"
    r"(?:/(?P<path>.*))?",
    re.ASCII,
)
DATA_CARD = "README.md"

_LISTING_TIMEOUT_S = 20
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EEXIST)

_Chooser = Callable[[list[str]], list[str]]


class HubAddress(NamedTuple):
    """A data set, and perhaps a revision of it and a file or folder in it."""

    repository: str
    revision: str | None = None
    path: str = ""

    @classmethod
    def parse(cls, address: str) -> Self:
        """Split an address, or refuse it with an `InputError`."""
        if not (match := _ADDRESS.fullmatch(address)):
            fix = "Write hf://datasets/OWNER/NAME, then @REVISION and /PATH if you need them."
            raise InputError("this is not the address of a data set", place=address, fix=fix)
        revision = match["revision"] and unquote(match["revision"])
        return cls(match["repository"], revision, (match["path"] or "").strip("/"))

    def __str__(self) -> str:
        revision = f"@{self.revision}" if self.revision else ""
        return f"{HUB_PREFIX}datasets/{self.repository}{revision}/{self.path}".rstrip("/")


class HubUnreachableError(InputError):
    """The hub gave no answer, and the cache does not hold what was asked for."""


class Fetched(Struct, frozen=True):
    """Files of a data set, on disk and checked against the hub's digests."""

    address: str  # pinned to the full commit
    files: list[Path]  # in name order
    path: Path  # the address's file or folder. A folder has whatever else was ever fetched, too
    card: Path  # the data set's README.md, which may not exist

    def __str__(self) -> str:
        return self.address


def download_tokenizer(name: str) -> Path:
    """Return the cached `tokenizer.json` of `OWNER/NAME` or `OWNER/NAME@REVISION`.

    A full commit that is cached needs no network.
    """
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, _, revision = name.partition("@")
    try:
        if COMMIT.fullmatch(revision):  # a download may call the hub even for a cached file
            cached = try_to_load_from_cache(repository, "tokenizer.json", revision=revision)
            if isinstance(cached, str):
                return Path(cached)
        return Path(hf_hub_download(repository, "tokenizer.json", revision=revision or None))
    except Exception as error:  # the hub's errors share no base class, and vary with its version
        raise InputError(
            f"cannot fetch tokenizer.json from the Hugging Face Hub: {_reason(error)}",
            place=f"tokenizer {name}",
            fix="Check the name and the network, set HF_TOKEN for a gated model, "
            "or give the path of a local tokenizer.json.",
        ) from None


def fetch_dataset(address: str, wanted: _Chooser) -> Fetched:
    """Fetch part of `hf://datasets/OWNER/NAME[@REVISION][/PATH]`, or find it in the cache.

    `wanted` chooses among the files under PATH, named from the top of the repository; it is not
    asked if PATH is a file. A full commit that is cached needs no network. Any other revision is
    looked up first, and taken from the cache if the hub cannot be reached.
    """
    where = HubAddress.parse(address)
    if COMMIT.fullmatch(where.revision or "") and (cached := _from_cache(where, wanted)):
        return cached
    try:
        return _from_hub(where, wanted)
    except InputError:
        raise
    except Exception as error:
        failure = _explained(error, where)
    if isinstance(failure, HubUnreachableError) and (cached := _from_cache(where, wanted)):
        _say(f"The hub cannot be reached, so this uses the cached {cached}, which may be old.")
        return cached
    raise failure


def _from_cache(where: HubAddress, wanted: _Chooser) -> Fetched | None:
    """Return the files, if the cache holds every one of them intact."""
    from huggingface_hub import errors, get_cached_repo_tree

    try:
        tree = get_cached_repo_tree(where.repository, repo_type="dataset", revision=where.revision)
        names = _choose(where, [file.path for file in tree], wanted)
        snapshot = _snapshot(where, names, local_files_only=True)
        return None if _damaged(snapshot, names) else _fetched(where, snapshot, names)
    except (errors.CachedRepoTreeNotFoundError, errors.HFValidationError, OSError):
        return None  # an `IncompleteSnapshotError`, for half a download, is an `OSError`


def _from_hub(where: HubAddress, wanted: _Chooser) -> Fetched:
    from huggingface_hub import HfApi, try_to_load_from_cache

    # Unlike the download's own look-up, this one gives up on a hub that never answers.
    info = HfApi().dataset_info(
        where.repository, revision=where.revision, files_metadata=True, timeout=_LISTING_TIMEOUT_S
    )
    sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
    names = _choose(where, sizes, wanted)
    cached = partial(try_to_load_from_cache, revision=info.sha, repo_type="dataset")
    if missing := [name for name in names if not cached(where.repository, name)]:
        size_mb = sum(sizes[name] for name in missing) / 1e6
        _say(f"Downloading {first_few(missing)} ({size_mb:,.1f} MB) from {where.repository}.")
    snapshot = _snapshot(where, [*names, DATA_CARD])
    if snapshot.name != info.sha:  # the client falls back to an older commit without a word
        raise ConnectionError("it stopped answering")
    if damaged := _damaged(snapshot, names):
        _say(f"The copy of {first_few(damaged)} is damaged, and must be downloaded again.")
        _snapshot(where._replace(revision=info.sha), damaged, force_download=True)
    if damaged := _damaged(snapshot, damaged):
        listed = first_few(damaged)
        problem = f"{listed} arrived damaged: the digest is not the one that the hub gives"
        fix = "Try again. If it recurs, check any proxy or mirror (HF_ENDPOINT)."
        raise InputError(problem, place=str(where), fix=fix)
    return _fetched(where, snapshot, names)


def _choose(where: HubAddress, listed: Collection[str], wanted: _Chooser) -> list[str]:
    if where.path in listed:
        return [where.path]
    names = sorted(name for name in listed if PurePosixPath(name).is_relative_to(where.path))
    if where.path and not names:
        top_level = {name.partition("/")[0] for name in listed}
        problem = f"this data set has no `{where.path}`"
        raise InputError(problem, place=str(where), fix=suggest(where.path, top_level))
    if not (chosen := wanted(names)):
        listed = f": {first_few(names)}" if names else ""
        problem = f"no file here is of a kind that can be read{listed}"
        fix = "Check the name of the data set, or end the address with the /PATH of a file."
        raise InputError(problem, place=str(where), fix=fix)
    return chosen


def _snapshot(where: HubAddress, names: list[str], **options: Any) -> Path:
    """Return the cache's folder for a revision, which is named after its commit."""
    from huggingface_hub import snapshot_download
    from huggingface_hub.utils.tqdm import tqdm

    class TerminalBar(tqdm):  # the client's count of files would be drawn into logs too
        def __init__(self, *args: object, **options: object) -> None:
            super().__init__(*args, **options | {"disable": None})  # type: ignore[no-untyped-call]

    folder = snapshot_download(
        where.repository,
        repo_type="dataset",
        revision=where.revision,
        allow_patterns=list(map(glob.escape, names)),
        tqdm_class=TerminalBar,
        **options,
    )
    return Path(folder)


def _fetched(where: HubAddress, snapshot: Path, names: list[str]) -> Fetched:
    address = str(where._replace(revision=snapshot.name))
    files = [snapshot / name for name in names]
    return Fetched(address, files, snapshot / where.path, snapshot / DATA_CARD)


def _damaged(snapshot: Path, names: list[str]) -> list[str]:
    """Return the files that are missing or not what the hub lists. The client checks only sizes."""
    return [name for name in names if not _is_intact(snapshot / name)]


def _is_intact(path: Path) -> bool:
    if not path.is_symlink() or not path.exists():
        return path.exists()  # a cache without links keeps no digests
    # It links to a file that is named after its SHA-256 if it is large, and else after its git id.
    digest, git_header = path.readlink().name, b"blob %d\0" % path.stat().st_size
    start = hashlib.sha256() if len(digest) == 64 else hashlib.sha1(git_header)
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: start).hexdigest() == digest


def _explained(error: BaseException, where: HubAddress) -> InputError:
    """Say what one of the client's errors means. They share no base class."""
    from huggingface_hub import errors

    if isinstance(error, ValueError | errors.LocalEntryNotFoundError) and error.__cause__:
        error = error.__cause__  # the client wraps what went wrong when it asked for a file
    status = getattr(getattr(error, "response", None), "status_code", None)
    log_in = "set HF_TOKEN or run `hf auth login`"
    if isinstance(error, errors.GatedRepoError):
        problem = "this data set is gated"
        fix = f"Ask for access at https://huggingface.co/datasets/{where.repository}, and {log_in}."
    elif isinstance(error, errors.RepositoryNotFoundError) or status == 401:
        problem = "the hub has no such data set, or it is private, or your token has expired"
        fix = f"Check the name. For a private one, {log_in}."
    elif isinstance(error, errors.RevisionNotFoundError):
        problem = f"this data set has no revision `{where.revision or 'main'}`"
        fix = "Name one of its branches, tags or commits after the @."
    elif isinstance(error, errors.HFValidationError):
        problem, fix = "this is not a name that the hub allows", "Check OWNER/NAME."
    elif isinstance(error, OSError) and error.errno in _DISK_ERRORS:
        problem = f"the cache cannot be written ({error.strerror})"
        fix = "Make room there, or set HF_HOME to another folder."
    else:
        reason = f"HTTP {status}" if status else _reason(error)
        return HubUnreachableError(
            f"it is not in the cache, and the Hugging Face Hub cannot be reached ({reason})",
            place=str(where),
            fix="Check the network, HF_ENDPOINT and HF_HUB_OFFLINE. Or run `hf download "
            f"{where.repository} --repo-type dataset --local-dir DIR` on another machine, copy "
            "DIR here, and name it in place of this address.",
        )
    return InputError(problem, place=str(where), fix=fix)


def _reason(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _say(words: str) -> None:
    print(words, file=sys.stderr, flush=True)  # where the client draws its progress bar
