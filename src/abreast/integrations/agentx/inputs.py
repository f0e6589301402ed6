"""Lay out what one run of the harness reads: its traces, our plugin and a tokenizer."""

import codecs
import json
import math
import os
from collections import Counter, defaultdict
from pathlib import Path

import yaml

from abreast.errors import InputError
from abreast.files.hub import HubAddress
from abreast.recipe.load import RecipeFile
from abreast.recipe.model import Recipe
from abreast.recipe.placeholders import fill
from abreast.records import Record, RoundKey
from abreast.workload.traces.blocks import PerfectCache
from abreast.workload.traces.corpus import Corpus
from abreast.workload.traces.distill import Rules, rewrite
from abreast.workload.traces.replay import Replay
from abreast.workload.traces.session import Session
from abreast.workload.traces.sources import SEMIANALYSIS, traces_address

_ACCEPTED = (
    "with-subagents-060226",
    "with-subagents-060526",
    "with-subagents-060826",
    "061326",
    "061526",
    "062126",
)
_SYSTEM_KEYS = (b'"tool_tokens":', b'"system_tokens":')
TOKENIZER_NAME = "abreast/tokenizer"

_PACKAGE = "abreast_overlay"
_ABOVE_STOCK = {"priority": 10, "description": "abreast's overlay"}
# The stock entries also have `default_block_size: 64`, which overrules each trace's own.
_WEKA = {"is_trace": True, "default_prompt_corpus": "coding"}


def official_corpus(source: RecipeFile) -> str | None:
    """Return the hub's name for the recipe's corpus, if that is official, whole and unchanged."""
    workload, keys = source.recipe.workload, ("workload", "traces")
    address = traces_address(fill(workload.source, source.variables, {}, keys))
    # The releases' subagent times are absolute, so reading them as relative moves them.
    is_changed = workload.scale != 1 or workload.subagent_time == "relative"
    if not address or is_changed or os.path.exists(source.path(workload.source, keys)):  # noqa: PTH110
        return None
    repository, _, path = HubAddress.parse(address)
    release = repository.removeprefix(SEMIANALYSIS)
    is_whole = path in ("", "traces.jsonl")
    return repository if is_whole and release.removesuffix("-256k") in _ACCEPTED else None


def alias_of(corpus: str) -> str:
    """Return the harness's name for an official corpus."""
    return f"semianalysis_cc_traces_weka_{corpus.removeprefix(SEMIANALYSIS).replace('-', '_')}"


def write_traces(folder: Path, replay: Replay, recipe: Recipe, key: RoundKey) -> bool:
    """Write a round's traces in the order of play, and return whether any has a system message.

    The first round follows the corpus's own order, as the harness does. Each later one starts
    further on. The harness builds every prompt before it starts, so it gets no spare traces.
    """
    workload, load = recipe.workload, recipe.load
    [model] = [model for model in recipe.models if model.name == key.model]
    rules = Rules(
        scale=workload.scale,
        max_context=min(filter(None, (workload.max_context, model.max_context)), default=None),
        subagent_time=workload.subagent_time,
    )
    written = rewrite(replay.location, folder, rules, file_each=True)
    if written.source_sha256 != replay.corpus.sha256:
        fix = "Restore them, and go on with --resume."
        raise InputError("the traces have changed during the run", place=workload.source, fix=fix)
    files, has_system = sorted(folder.iterdir()), False
    first = key.round * (load.sessions or max(key.concurrency, len(files) // load.rounds))
    for number, file in enumerate(files):
        position = (number - first) % len(files)
        if position >= (load.sessions or len(files)):
            file.unlink()
            continue
        has_system = has_system or any(map(file.read_bytes().__contains__, _SYSTEM_KEYS))
        file.rename(folder / f"trace-{position:07}.json")
    return has_system


def add_plans(records: list[Record], corpus: Corpus) -> tuple[int, int]:
    """Fill in what follows from the traces. `records` are in the order of sending.

    Returns how many turns went unsent after a context overflow, and how many in other sessions.
    """
    index_of = {trace.id: index for index, trace in enumerate(corpus.traces)}
    plays: dict[str, list[Record]] = defaultdict(list)
    for record in records:
        plays[record.session].append(record)
    abandoned = otherwise = 0
    for name, play in plays.items():
        session, cache = corpus.session(index_of[name.rpartition("#")[0]]), PerfectCache()
        turns = {(turn.stream, turn.number): turn for turn in session.turns}
        lengths = Counter(turn.stream for turn in session.turns)
        for record in play:
            record.session_requests = len(turns)
            if turn := turns.get((record.stream, record.turn)):
                record.planned_input_tokens = turn.input_tokens
                record.cacheable_tokens = cache.add(turn.blocks) * session.block_size
        for last in {record.stream: record for record in play}.values():
            if "context_overflow" in last.notes:
                abandoned += max(0, lengths[last.stream] - last.turn - 1)
        if not any("context_overflow" in record.notes for record in play):
            otherwise += _skipped_turns(session, play)
    return abandoned, otherwise


def _skipped_turns(session: Session, play: list[Record]) -> int:
    """Count the turns that were due after a play's first measured one, and have no record."""
    sent = {(record.stream, record.turn): record.phase for record in play}
    phases = [
        (turn.recorded_start_s, sent.get((turn.stream, turn.number))) for turn in session.turns
    ]
    began_s = min((start_s for start_s, phase in phases if phase == "measure"), default=math.inf)
    return sum(phase is None and start_s >= began_s for start_s, phase in phases)


def write_overlay(folder: Path, corpus: str | None) -> None:
    """Write a plugin that the harness finds on PYTHONPATH, so that its install stays untouched."""
    loader = _entry("aiperf.dataset.loader.weka_trace:WekaTraceLoader", **_WEKA)
    transport = _entry(
        f"{_PACKAGE}.plugin:WitnessTransport", transport_type="http", url_schemes=["http", "https"]
    )
    plugins = {"custom_dataset_loader": {"weka_trace": loader}, "transport": {"http": transport}}
    if corpus:
        hub = _WEKA | {"hf_dataset_name": corpus, "hf_split": "train"}
        pinned = _entry(f"{_PACKAGE}.plugin:PinnedCorpusLoader", **hub)
        plugins["public_dataset_loader"] = {alias_of(corpus): pinned}
    about = f"{_PACKAGE}-1.dist-info"
    files = {
        f"{_PACKAGE}/__init__.py": "",
        f"{_PACKAGE}/plugin.py": Path(__file__).with_name("plugin.py").read_text("utf-8"),
        f"{_PACKAGE}/plugins.yaml": yaml.safe_dump({"schema_version": "1.0", **plugins}),
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {_PACKAGE}\nVersion: 1\n",
        f"{about}/entry_points.txt": f"[aiperf.plugins]\nabreast = {_PACKAGE}:plugins.yaml\n",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")


def write_tokenizer(hub_home: Path, tokenizer_json: Path) -> None:
    """Put a tokenizer into a private hub cache, as `TOKENIZER_NAME`.

    The harness is kept offline, and in that mode it loads no tokenizer from a plain folder.
    """
    repository = hub_home / "hub" / f"models--{TOKENIZER_NAME.replace('/', '--')}"
    revision = "0" * 40
    snapshot = repository / "snapshots" / revision
    snapshot.mkdir(parents=True)
    content = tokenizer_json.read_bytes().removeprefix(codecs.BOM_UTF8)
    (snapshot / "tokenizer.json").write_bytes(content)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "clean_up_tokenization_spaces": False}
    (snapshot / "tokenizer_config.json").write_text(json.dumps(settings))
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(revision)


def _entry(class_path: str, **metadata: object) -> dict[str, object]:
    return {"class": class_path, "metadata": metadata, **_ABOVE_STOCK}
