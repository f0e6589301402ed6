"""Run a recipe into a run folder, or go on with one that was interrupted."""

from pathlib import Path

from abreast.analysis.plan import Plan
from abreast.errors import InputError
from abreast.evidence import layout
from abreast.evidence.stored import StoredRun
from abreast.files.compression import AnyPath, locate
from abreast.integrations.registry import gateway_of, integrations_for
from abreast.recipe.load import RecipeFile, load_recipe
from abreast.recipe.model import RunClass
from abreast.runner.preparation import prepared
from abreast.runner.resuming import (
    recipe_to_repeat,
)
from abreast.runner.run import Listener, RunResult, execute


def plan(recipe: AnyPath, *, run_class: RunClass | None = None) -> Plan:
    """Validate a recipe and its data, and preview its requests, time and cost. Nothing is sent."""
    source = load_recipe(Path(recipe))
    with prepared(source, integrations_for(source), run_class) as job:
        return job.plan()


def run(
    recipe: AnyPath,
    *,
    out: AnyPath | None = None,
    resume: bool = False,
    run_class: RunClass | None = None,
    trust: bool = False,
    listener: Listener | None = None,
) -> RunResult:
    """Run a recipe into `out`, or into a new folder under `runs/`.

    `resume` keeps the finished rounds of an earlier try and plays the rest; `recipe` may then be
    that try's folder, which needs `trust` if it was made elsewhere. `run_class` runs the recipe in
    a lower class than its own. A failed gate or an early stop is a result, not an error.
    """
    if resume and locate(Path(recipe), layout.RECEIPT):
        if out and Path(out).resolve() != Path(recipe).resolve():
            problem = "a run goes on in its own folder"
            raise InputError(problem, place="--out", fix="Leave it out, or copy the folder first.")
        source = recipe_to_repeat(stored := StoredRun(Path(recipe)), gateway_of, trust=trust)
        out, run_class = recipe, run_class or stored.receipt.run_class
    else:
        source = load_recipe(Path(recipe))
    return run_source(source, out=out, resume=resume, run_class=run_class, listener=listener)


def run_source(
    source: RecipeFile,
    *,
    out: AnyPath | None,
    listener: Listener | None,
    resume: bool = False,
    run_class: RunClass | None = None,
    repeats: StoredRun | None = None,
) -> RunResult:
    """Run a recipe that is loaded already, with the integrations that it names."""
    return execute(
        source,
        integrations_for(source),
        out=out,
        listener=listener,
        resume=resume,
        run_class=run_class,
        repeats=repeats,
    )
