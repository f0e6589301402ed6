"""Lay out what the harness finds around it: our plugin, and a tokenizer that needs no network."""

import codecs
import json
from pathlib import Path

import yaml

TOKENIZER_NAME = "abreast/tokenizer"

_PACKAGE = "abreast_overlay"
_ABOVE_STOCK = {"priority": 10, "description": "abreast's overlay"}
# The stock entries also have `default_block_size: 64`, which overrules each trace's own.
_WEKA = {"is_trace": True, "default_prompt_corpus": "coding"}


def write_overlay(folder: Path, corpus: tuple[str, str] | None) -> None:
    """Write a plugin that the harness finds on PYTHONPATH, so that its install stays untouched.

    `corpus` is the harness's alias and the hub's name of a published corpus, if one is replayed.
    """
    plugins = {
        "schema_version": "1.0",
        "custom_dataset_loader": {
            "weka_trace": _entry("aiperf.dataset.loader.weka_trace:WekaTraceLoader", _WEKA)
        },
        "transport": {
            "http": _entry(
                f"{_PACKAGE}.plugin:WitnessTransport",
                {"transport_type": "http", "url_schemes": ["http", "https"]},
            )
        },
    }
    if corpus:
        alias, repository = corpus
        metadata = _WEKA | {"hf_dataset_name": repository, "hf_split": "train"}
        loader = _entry(f"{_PACKAGE}.plugin:PinnedCorpusLoader", metadata)
        plugins["public_dataset_loader"] = {alias: loader}
    about = f"{_PACKAGE}-1.dist-info"
    files = {
        f"{_PACKAGE}/__init__.py": "",
        f"{_PACKAGE}/plugin.py": Path(__file__).with_name("plugin.py").read_text("utf-8"),
        f"{_PACKAGE}/plugins.yaml": yaml.safe_dump(plugins),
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


def _entry(class_path: str, metadata: dict[str, object]) -> dict[str, object]:
    return {"class": class_path, "metadata": metadata, **_ABOVE_STOCK}
