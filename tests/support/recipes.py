"""A small valid recipe, as text that tests edit."""

import json

from support.command import small_trace

RECIPE = """\
name = "small"

[workload]
traces = "traces.jsonl"

[load]
concurrency = [1, 2]
rounds = 6
duration_s = 300

[[arms]]
name = "direct"
url = "http://127.0.0.1:9/v1/chat/completions"
owned = true

[[arms]]
name = "proxy"
url = "http://127.0.0.1:9/proxy/v1/chat/completions"
owned = true

[[models]]
name = "m"
price = { input = 1, output = 2.5 }

[[gates]]
metric = "ttft_ms.delta"
max = 50
"""
PROXY = 'name = "proxy"'


def edited(*edits, text=RECIPE):
    """Replace the first of each pair of edits by the second, in which `@@` stands for the first."""
    for old, new in zip(edits[::2], edits[1::2], strict=True):
        assert old in text
        text = text.replace(old, new.replace("@@", old), 1)
    return text


def saved(folder, text=RECIPE):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "traces.jsonl").write_text(json.dumps(small_trace()) + "\n")
    path = folder / "recipe.toml"
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path
