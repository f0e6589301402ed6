"""Searches for capacity, played on made-up records."""

import itertools

import tomlkit

from abreast.analysis.arranged import Analysis
from abreast.analysis.summarise import summarise
from abreast.evidence import layout
from abreast.evidence.digests import seal
from abreast.evidence.folder import RunFolder
from abreast.evidence.journal import RoundFinished, SearchEnded
from abreast.evidence.stored import StoredRun
from abreast.recipe.load import parse_recipe
from abreast.records import ArmRound, TapCall
from abreast.runner.run import conclude
from abreast.runner.search import next_look
from support.made_up import PRICE, arm, delay, made_up_receipt, typical
from support.pages import HOSTILE
from support.tapped import TAP, hold, tapped


def queue_ms(record, slots):
    """Each session beyond the slots waits 300 ms."""
    return 300.0 * max(0, record.concurrency - slots)


def made_up_search(folder, change, *, highest=64, turns=4, report=lambda key: {}, **settings):
    """Play the looks that the search chooses, with records as `made_up_evidence` makes them."""
    document = {
        "name": "made-up",
        "capacity": {"ttft_ms": 250},
        "workload": {"traces": "traces.jsonl"},
        "load": {"concurrency": [1, highest], "rounds": 2, "duration_s": 4},
        "arms": [arm("direct"), arm("proxy")],
        "models": [{"name": "m", "price": PRICE}],
    } | settings
    source = parse_recipe(tomlkit.dumps(document), name="recipe.toml", folder=folder)
    with RunFolder(folder) as run:
        run.begin(source.portable_text, made_up_receipt(source.recipe, source.recipe, folder.name))
        looks = StoredRun(folder).looks
        while looks:
            look = looks.pop(0)
            for key in look.round_keys():
                for name, session, turn in itertools.product(look.arms, range(2), range(turns)):
                    record = typical(key.model, name, key.concurrency, key.round, session, turn)
                    replaced = change(record)
                    for row in replaced if isinstance(replaced, list) else [record]:
                        run.append(
                            layout.CALLS if isinstance(row, TapCall) else layout.RECORDS, row
                        )
                reports = [ArmRound(arm=name, **report(key)) for name in look.arms]
                size = (folder / layout.RECORDS).stat().st_size
                finished = RoundFinished(**key._asdict(), arms=reports, records_bytes=size)
                run.append(layout.JOURNAL, finished)
            if not looks:
                looks = [*filter(None, [next_look(StoredRun(folder))])]
                run.append(layout.JOURNAL, looks[0] if looks else SearchEnded())
    seal(folder)
    return summarise(Analysis(StoredRun(folder)))


def tapped_search(folder, **settings):
    """An upstream with 16 slots, and before it a gateway with 6."""
    change = tapped(
        gateway=lambda record, call: hold(record, call, 20 + queue_ms(record, 6)),
        upstream=lambda record: delay(record, record.concurrency + queue_ms(record, 16)),
    )
    direct = arm("direct", url="http://127.0.0.1:{tap.port}/v1")
    made_up_search(
        folder, change, tap=TAP, arms=[direct, arm("proxy")], description=HOSTILE, **settings
    )
    return conclude(folder)
