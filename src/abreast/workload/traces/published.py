"""Find the files of a corpus, on disk or on the hub, where published ones have short names."""

from pathlib import Path, PurePosixPath

from abreast.errors import InputError, some
from abreast.files.compression import unpacked_name
from abreast.files.hub import DATA_CARD, Fetched, fetch_dataset
from abreast.files.hub_address import HUB_PREFIX
from abreast.files.text import unreadable

AGENTX_MINI = "SocialLocalMobile/agentx-mini"
SEMIANALYSIS = "semianalysisai/cc-traces-weka-"  # then a release, such as 062126 or 062126-256k

_SUFFIXES = (".json", ".jsonl", ".ndjson")
_COMPANIONS = {DATA_CARD, "stats.txt"}  # what `distill` writes beside the traces


def traces_address(name: str) -> str | None:
    """Return the hub address that a name stands for, or None if it can only be a path.

    A published corpus goes by its name, with or without its owner, and may have an `@REVISION`.
    """
    if name.startswith(HUB_PREFIX):
        return name
    repository, at, revision = name.partition("@")
    if repository in (AGENTX_MINI, AGENTX_MINI.partition("/")[2]):
        return f"{HUB_PREFIX}datasets/{AGENTX_MINI}{at}{revision}"
    for stem in (SEMIANALYSIS, SEMIANALYSIS.partition("/")[2]):
        release = repository.removeprefix(stem)
        if release != repository and release.replace("-", "").isalnum():
            return f"{HUB_PREFIX}datasets/{SEMIANALYSIS}{release}{at}{revision}"
    return None


def fetch_traces(address: str) -> Fetched:
    """Fetch the traces of a data set, without its plots and other files."""

    def wanted(names: list[str]) -> list[str]:
        paths = [path for path in map(PurePosixPath, names) if _is_trace_name(path.name)]
        # JSON beside JSONL is usually metadata.
        lines = [path for path in paths if {".jsonl", ".ndjson"} & set(path.suffixes)]
        found = [path for path in lines if path.name == "traces.jsonl"] or lines or paths
        if len(folders := sorted({str(path.parent) for path in found})) > 1:
            problem = f"there are traces in several folders: {some(folders)}"
            fix = "End the address with the one that you want, as /PATH."
            raise InputError(problem, place=address, fix=fix)
        return list(map(str, found))

    return fetch_dataset(address, wanted)


def find_files(source: Path, notes: list[str]) -> list[Path]:
    """List a file, or a folder's trace files in name order. What is passed over goes to `notes`."""
    try:
        if not source.is_dir():
            return [source]
        entries = sorted(source.iterdir())
        files = [entry for entry in entries if _is_trace_name(entry.name) and not entry.is_dir()]
    except OSError as error:
        raise unreadable(source, error) from None
    ignored = sorted(entry.name for entry in {*entries} - {*files})
    if not files:
        raise InputError(
            f"this folder has no trace files{f', only {some(ignored)}' if ignored else ''}",
            place=str(source),
            fix=f"Give the folder that directly holds the {', '.join(_SUFFIXES)} files.",
        )
    if _COMPANIONS.issubset(ignored):
        ignored = [name for name in ignored if name not in _COMPANIONS]
    if ignored:
        notes.append(
            "Entries of the folder ignored because they are not trace files: "
            f"{len(ignored):,} ({some(ignored)})."
        )
    return files


def _is_trace_name(name: str) -> bool:
    return unpacked_name(Path(name.lower())).suffix in _SUFFIXES and not name.startswith(".")
