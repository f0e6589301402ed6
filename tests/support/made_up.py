"""Build run folders from made-up records, so that analysis is tested on known truths."""

import itertools
from datetime import UTC, datetime

import numpy as np
import tomlkit

from abreast.analysis.arranged import Analysis
from abreast.analysis.facts import facts_by_rung
from abreast.analysis.figures import figures_of
from abreast.analysis.ledgers import check_ledgers
from abreast.analysis.summarise import summarise
from abreast.evidence import layout, receipt
from abreast.evidence.digests import seal
from abreast.evidence.folder import RunFolder
from abreast.evidence.journal import RoundFinished
from abreast.evidence.origins import remember_origin
from abreast.evidence.receipt import Receipt, stamp_of
from abreast.evidence.stored import StoredRun
from abreast.host import describe_machine
from abreast.recipe.digest import recipe_digest
from abreast.recipe.load import parse_recipe
from abreast.recipe.variants import lowered
from abreast.records import ArmRound, Dataset, Record, TapCall
from abreast.runner.preparation import quotes_of
from abreast.runner.run import conclude

TRACES_SHA256 = "5" * 64
PRICE = {"input": 2, "cached_input": 0.2, "output": 10}


def typical(model, arm, concurrency, round_, session, turn):
    """A healthy request: 100 ms to the first of 21 tokens, then 10 ms each; a perfect cache."""
    return Record(
        model=model,
        arm=arm,
        concurrency=concurrency,
        round=round_,
        phase="measure",
        session=f"trace{session}#{session}",
        stream=f"trace{session}",
        turn=turn,
        session_requests=4,
        ok=True,
        status=200,
        finish_reason="length",
        request_id=f"ours-{model}-{arm}-{concurrency}-{round_}-{session}-{turn}",
        response_id=f"reply-{model}-{arm}-{concurrency}-{round_}-{session}-{turn}",
        served_model=model,
        sent_s=turn * 0.5,
        ttft_ms=100.0,
        tpot_ms=10.0,
        e2e_ms=300.0,
        total_ms=500.0,
        chunks=21,
        bursts=21,
        longest_stall_ms=10.0,
        planned_input_tokens=1000 * (turn + 1),
        planned_output_tokens=21,
        cacheable_tokens=1000 * turn,
        input_tokens=1000 * (turn + 1),
        cached_tokens=1000 * turn,
        output_tokens=21,
    )


def delay(record, ms):
    record.ttft_ms += ms
    record.e2e_ms += ms


def fail(record, error="http_500: planted"):
    record.ok, record.error = False, error
    record.ttft_ms = record.tpot_ms = record.e2e_ms = None
    record.input_tokens = record.cached_tokens = record.output_tokens = None


def made_up_evidence(
    folder,
    change=lambda record: None,
    *,
    sessions=2,
    turns=4,
    run_class=None,
    unfinished=(),
    report=None,
    **settings,
):
    """Write and seal a run of arms `direct` and `proxy`, with no summary or report.

    `change` edits each typical record in place. If it returns a list, that replaces the record,
    and may hold a tap's calls too.
    """
    document = {
        "name": "made-up",
        "workload": {"traces": "traces.jsonl"} | settings.pop("workload", {}),
        "load": settings.pop("load", {"rounds": 4, "sessions": 100}),
        "arms": [arm("direct"), arm("proxy")],
        "models": [{"name": "m", "price": PRICE}],
    } | settings
    source = parse_recipe(tomlkit.dumps(document), name="recipe.toml", folder=folder)
    recipe = lowered(source.recipe, run_class)
    with RunFolder(folder) as run:
        run.begin(source.portable_text, made_up_receipt(recipe, source.recipe, folder.name))
        remember_origin(StoredRun(folder), source, {})
        for model, lanes, round_ in itertools.product(
            recipe.models, recipe.load.concurrency, range(recipe.load.rounds)
        ):
            for route, session, turn in itertools.product(
                recipe.arms, range(sessions), range(turns)
            ):
                record = typical(model.name, route.name, lanes, round_, session, turn)
                replaced = change(record)
                for written in replaced if isinstance(replaced, list) else [record]:
                    is_call = isinstance(written, TapCall)
                    run.append(layout.CALLS if is_call else layout.RECORDS, written)
            if round_ not in unfinished:
                finished = RoundFinished(
                    model=model.name,
                    concurrency=lanes,
                    round=round_,
                    arms=[ArmRound(arm=route.name, **report or {}) for route in recipe.arms],
                    records_bytes=(folder / layout.RECORDS).stat().st_size,
                )
                run.append(layout.JOURNAL, finished)
    seal(folder)
    return folder


def made_up_summary(folder, change=lambda record: None, **settings):
    """Make a run up in the same way, and return its summary."""
    return summarise(Analysis(StoredRun(made_up_evidence(folder, change, **settings))))


def made_up_run(folder, change=lambda record: None, **settings):
    """Do the same, and also write the summary and reports into the folder."""
    return conclude(made_up_evidence(folder, change, **settings))


def made_up_rung(folder, change=lambda record: None, **settings):
    """Make a run up in the same way, and return what a finder is given for its last rung.

    rung = made_up_rung(tmp_path, on("proxy", setting(longest_stall_ms=2000.0)))
    [finding] = find_long_stalls(rung)
    """
    analysis = Analysis(StoredRun(made_up_evidence(folder, change, **settings)))
    *_, facts = facts_by_rung(analysis, check_ledgers(analysis, []))
    with np.errstate(divide="ignore", invalid="ignore"):
        return figures_of(facts, analysis)


def arm(name, **settings):
    return {"name": name, "url": "http://127.0.0.1:1/v1", "owned": True} | settings


def made_up_receipt(recipe, declared, run_id):
    return Receipt(
        run_id=run_id,
        started_at=datetime(2026, 1, 1, tzinfo=UTC),
        command=["made-up"],
        run_class=recipe.run_class,
        stamp=stamp_of(recipe.run_class),
        overrides=[] if recipe is declared else [f"--class {recipe.run_class}"],
        recipe=declared,
        recipe_digest=recipe_digest(recipe, TRACES_SHA256, None),
        dataset=Dataset(source="traces.jsonl", sha256=TRACES_SHA256, traces=2),
        tokenizer=None,
        prices=quotes_of(recipe, None),
        versions=receipt.describe_versions("native", {}),
        git=None,
        abreast_git=None,
        machine=describe_machine(),
        salt="0" * 32,
    )


def on(arm_name, change):
    """Apply a change to one arm only."""
    return lambda record: change(record) if record.arm == arm_name else None


def setting(**fields):
    """Return a change that sets fields."""

    def change(record):
        for name, value in fields.items():
            setattr(record, name, value)

    return change
