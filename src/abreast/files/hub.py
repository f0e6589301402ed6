"""Fetch tokenizers and data sets from the Hugging Face Hub: this package's only use of the network.

`huggingface_hub` is imported where it is used, because it is slow to load and seldom needed.
"""

import errno
import sys
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from msgspec import Struct
from msgspec.structs import replace

from abreast.errors import InputError, some, suggest
from abreast.files.hub_address import COMMIT, HubAddress
from abreast.files.hub_cache import HubCache, HubFile, Listing
from abreast.workload.traces.containers import is_trace_name

_LISTING_TIMEOUT_S = 20
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EEXIST)


class HubUnreachableError(InputError):
    """The hub gave no answer, and the cache does not hold what was asked for."""


class Fetched(Struct, frozen=True):
    """Files of a data set, on disk and checked against the hub's digests."""

    path: Path  # a file, or a folder that holds only the files that were wanted
    address: str  # pinned to the full commit
    licence: str | None = None  # as the data set's card gives it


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


def fetch_dataset(address: str, wanted: Callable[[list[str]], list[str]]) -> Fetched:
    """Fetch part of `hf://datasets/OWNER/NAME[@REVISION][/PATH]`, or find it in the cache.

    `wanted` chooses among the files under PATH, named from the top of the repository; it is not
    asked if PATH is a file. The result's `path` stands for PATH, with subfolders as on the hub.
    A full commit that is cached needs no network. Any other revision is looked up first, and taken
    from the cache if the hub cannot be reached.
    """
    where = HubAddress.parse(address)
    revision, cache = where.revision or "main", HubCache(where.repository)
    listing, outage = cache.listing(revision), None
    if listing is None or not where.is_pinned:
        try:
            listing = _list_files(where)
        except HubUnreachableError as error:
            if listing is None:
                raise
            outage = error
    pinned = where._replace(revision=listing.commit)
    files = _obtain(pinned, {n: listing.files[n] for n in _choose(where, listing, wanted)}, outage)
    try:
        cache.remember(revision, listing)
        folder = cache.gather(listing.commit, files)
    except OSError as error:
        raise _explained(error, where) from None
    if outage:
        _say(f"The hub cannot be reached, so this uses the cached {pinned}, which may be old.")
    return Fetched(folder / where.path, str(pinned), listing.licence)


def fetch_traces(address: str) -> Fetched:
    """Fetch the Weka traces of a data set, without its plots and other files."""
    chosen: list[str] = []

    def wanted(names: list[str]) -> list[str]:
        chosen.extend(_trace_files(names, address))
        return chosen

    fetched = fetch_dataset(address, wanted)
    if not chosen:
        return fetched
    inside = PurePosixPath(chosen[0]).relative_to(HubAddress.parse(address).path)
    return replace(fetched, path=fetched.path / (inside if len(chosen) == 1 else inside.parent))


def _trace_files(names: list[str], address: str) -> list[str]:
    """Prefer `traces.jsonl`, then JSONL, then JSON, which beside the others is usually metadata."""
    paths = [path for path in map(PurePosixPath, names) if is_trace_name(path.name)]
    lines = [path for path in paths if {".jsonl", ".ndjson"} & set(path.suffixes)]
    found = [path for path in lines if path.name == "traces.jsonl"] or lines or paths
    if len({path.parent for path in found}) > 1:
        raise InputError(
            f"there are traces in several folders: {some(sorted({str(p.parent) for p in found}))}",
            place=address,
            fix="End the address with the one that you want, as /PATH.",
        )
    return list(map(str, found))


def _choose(
    where: HubAddress, listing: Listing, wanted: Callable[[list[str]], list[str]]
) -> list[str]:
    if where.path in listing.files:
        return [where.path]
    names = sorted(name for name in listing.files if PurePosixPath(name).is_relative_to(where.path))
    if where.path and not names:
        top_level = {name.partition("/")[0] for name in listing.files}
        problem = f"this data set has no `{where.path}`"
        raise InputError(problem, place=str(where), fix=suggest(where.path, top_level))
    if not (chosen := wanted(names)):
        raise InputError(
            f"no file here is of a kind that can be read{f': {some(names)}' if names else ''}",
            place=str(where),
            fix="Check the name of the data set, or end the address with the /PATH of a file.",
        )
    return chosen


def _list_files(where: HubAddress) -> Listing:
    from huggingface_hub import HfApi

    try:
        info = HfApi().dataset_info(
            where.repository,
            revision=where.revision or "main",
            files_metadata=True,
            timeout=_LISTING_TIMEOUT_S,
        )
    except Exception as error:
        raise _explained(error, where) from None
    files = {
        file.rfilename: HubFile(
            file.size or 0, file.lfs.sha256 if file.lfs else file.blob_id or "", bool(file.lfs)
        )
        for file in info.siblings or ()
    }
    # Both become paths in the cache.
    strays = [name for name in files if name.startswith("/") or ".." in name.split("/")]
    if not info.sha or not COMMIT.fullmatch(info.sha) or strays:
        problem = "the hub's list of this data set's files is malformed"
        raise InputError(problem, place=str(where), fix="Check HF_ENDPOINT, if it is set.")
    licence = info.card_data.get("license") if info.card_data else None
    return Listing(info.sha, files, ", ".join(licence) if isinstance(licence, list) else licence)


def _obtain(
    where: HubAddress, files: dict[str, HubFile], outage: HubUnreachableError | None
) -> dict[str, Path]:
    """Return each file's place in the client's cache, after fetching the missing and damaged."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository, commit = where.repository, where.revision
    paths: dict[str, Path] = {}
    damaged: list[str] = []
    try:
        for name, file in files.items():
            cached = try_to_load_from_cache(repository, name, revision=commit, repo_type="dataset")
            if isinstance(cached, str) and file.matches(Path(cached)):
                paths[name] = Path(cached)
            elif isinstance(cached, str):
                _say(f"The cached copy of {name} is damaged, and must be downloaded again.")
                damaged.append(name)
        if missing := [name for name in files if name not in paths]:
            if outage:
                raise outage
            size_mb = sum(files[name].size for name in missing) / 1e6
            _say(f"Downloading {some(missing)} ({size_mb:,.1f} MB) from {where.repository}.")
        for name in missing:
            paths[name] = Path(
                hf_hub_download(
                    repository,
                    name,
                    repo_type="dataset",
                    revision=commit,
                    force_download=name in damaged,
                )
            )
            if not files[name].matches(paths[name]):
                paths[name].resolve().unlink()
                paths[name].unlink(missing_ok=True)
                raise InputError(
                    f"{name} arrived damaged: its digest is not the one that the hub lists",
                    place=str(where),
                    fix="Try again. If it recurs, check any proxy or mirror (HF_ENDPOINT).",
                )
    except InputError:
        raise
    except Exception as error:
        raise _explained(error, where) from None
    return paths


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
