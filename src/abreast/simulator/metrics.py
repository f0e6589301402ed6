"""The models' counters and gauges in Prometheus's text format."""

from collections.abc import Callable, Iterator, Mapping

from aiohttp import web

from abreast.simulator.model import Model

_SERIES: dict[str, tuple[str, Callable[[Model], int]]] = {
    "requests_total": ("Requests prefilled.", lambda model: model.totals.requests),
    "prompt_tokens_total": ("Input, cached or not.", lambda model: model.totals.prompt_tokens),
    "cached_tokens_total": ("Input read from the cache.", lambda model: model.totals.cached_tokens),
    "completion_tokens_total": ("Output.", lambda model: model.totals.completion_tokens),
    "requests_running": ("Requests that hold a slot.", lambda model: model.running.count),
    "requests_queued": ("Requests that wait for a slot.", lambda model: model.queued.count),
}


def routes(models: Mapping[str, Model]) -> list[web.RouteDef]:
    """Return the route that exposes these models' figures."""

    async def expose(_: web.Request) -> web.Response:
        return web.Response(text="".join(_lines(models)))

    return [web.get("/metrics", expose)]


def _lines(models: Mapping[str, Model]) -> Iterator[str]:
    for series, (meaning, read) in _SERIES.items():
        yield f"# HELP simulator_{series} {meaning}\n"
        yield f"# TYPE simulator_{series} {'counter' if series.endswith('_total') else 'gauge'}\n"
        for name, model in models.items():
            yield f'simulator_{series}{{model="{name}"}} {read(model)}\n'
