"""Run shortened copies of the recipes in examples/real-stack."""

import tomllib
from pathlib import Path

import psutil
import tomlkit

from support.command import run_recipe
from support.needs import unavailable

EXAMPLES = Path(__file__).resolve().parents[2] / "examples/real-stack"
STACK = EXAMPLES / ".stack"
_PARTS = (
    *(f"bin/{name}" for name in ("llama-server", "litellm", "switchyard", "nginx")),
    *(f"models/smollm2-{size}.gguf" for size in ("135m", "360m")),
)


def require_stack(*more_parts):
    """Skip without the stack, except in CI, where a skip would pass for a success."""
    if missing := [part for part in (*_PARTS, *more_parts) if not (STACK / part).exists()]:
        unavailable(f"run examples/real-stack/setup first: .stack/ lacks {', '.join(missing)}")


def example(name):
    return tomllib.loads((EXAMPLES / name).read_text())


def link_stack(folder):
    """Give a recipe in this folder what the examples have beside them."""
    for name in (".stack", "llama-version"):
        (folder / name).symlink_to(EXAMPLES / name)


def run_example(recipe, folder, **options):
    link_stack(folder)
    (folder / "recipe.toml").write_text(tomlkit.dumps(recipe))
    run = run_recipe(folder / "recipe.toml", timeout=1200, **options)
    assert (run.folder / "summary.json").exists(), run.stderr
    return run


def services_left(run):
    """Services work in their recipe's folder, which no other process has a reason to enter."""
    folder = str(run.folder.parent.resolve())
    return [p.info for p in psutil.process_iter(["cwd", "cmdline"]) if p.info["cwd"] == folder]


def files_holding(run, text):
    files = [path for path in run.folder.rglob("*") if path.is_file()]
    assert files
    return [path.name for path in files if str(text).encode() in path.read_bytes()]
