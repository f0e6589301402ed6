"""Choose what a report's page shows beside the figures."""

from abreast.analysis.arranged import Analysis, PointData, RequestKey
from abreast.analysis.statistics import known, median, percentile
from abreast.analysis.summary import Illustrations, ReceiptFacts, Spread, TypicalReply
from abreast.evidence.stored import StoredRun

TELLING_CHUNKS = 8  # fewer do not show whether a reply streamed


def illustrate(analysis: Analysis) -> Illustrations:
    """Return every point's spread, and a typical reply from each model's lightest rung."""
    rungs = analysis.rungs()
    replies: dict[str, TypicalReply] = {}
    # Other models write other replies, so those to tasks cannot be laid side by side.
    for rung in () if analysis.subjects else rungs:
        if rung[0].key.model not in replies and (reply := _typical_reply(rung)):
            replies[reply.model] = reply
    spreads = [_spread(data) for rung in rungs for data in rung]
    return Illustrations(ttft_ms=spreads, typical_replies=list(replies.values()))


def _spread(data: PointData) -> Spread:
    values = known(data.measured.succeeded().ttft_ms)
    p10, p25, p75 = (percentile(values, rank) for rank in (10, 25, 75))
    return Spread(**data.key._asdict(), p10=p10, p25=p25, p75=p75)


def _typical_reply(rung: list[PointData]) -> TypicalReply | None:
    """Of the requests that most arms kept, take the one whose TTFTs are nearest their medians."""
    keys = {key for data in rung for key in data.arrivals}
    if not keys:
        return None
    usual = [median(data.measured.succeeded().ttft_ms) or 1.0 for data in rung]

    def oddness(key: RequestKey) -> tuple[int, bool, float, RequestKey]:
        kept = [
            (data.arrivals[key], ttft_ms)
            for data, ttft_ms in zip(rung, usual, strict=True)
            if key in data.arrivals
        ]
        too_short = max(len(times) for times, _ in kept) < TELLING_CHUNKS
        distance = sum(abs(times[0] / ttft_ms - 1) for times, ttft_ms in kept)
        return -len(kept), too_short, round(distance, 4), key

    key, (model, _, concurrency) = min(keys, key=oddness), rung[0].key
    return TypicalReply(
        model=model,
        concurrency=concurrency,
        **key._asdict(),
        arrivals_ms={data.key.arm: data.arrivals[key] for data in rung if key in data.arrivals},
    )


def receipt_facts(run: StoredRun) -> ReceiptFacts:
    """Return what a reader needs to know where the figures come from."""
    receipt = run.receipt
    sources = {quote.source for quote in receipt.prices} | {"recipe" if run.recipe.prices else None}
    return ReceiptFacts(
        started_at=receipt.started_at,
        command=receipt.command,
        reproduces=receipt.reproduces,
        seed=run.recipe.seed,
        rounds=run.recipe.load.rounds,
        dataset=receipt.dataset.source,
        dataset_sha256=receipt.dataset.sha256,
        dataset_size=receipt.dataset.traces,
        tokenizer=receipt.tokenizer,
        price_sources=sorted(filter(None, sources)),
        abreast=receipt.versions.abreast,
        python=receipt.versions.python,
        services=receipt.versions.services,
        tools=list(receipt.versions.tools),
        git=receipt.git,
        machine=receipt.machine,
    )
