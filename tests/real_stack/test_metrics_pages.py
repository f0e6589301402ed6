"""Reading counters. These tests need no stack, so they run with the default suite."""

import asyncio
import dataclasses
import ssl
from decimal import Decimal

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from abreast.recipe.model import Ledger
from abreast.recipe.target import Target
from abreast.services import meters
from abreast.services.meters import Meter, counts_on, increase
from abreast.services.pages import FETCH_ERRORS, fetch_page

TOKENS = Ledger(output_tokens="tokens")
LLAMA_COUNTS = {"fresh_input_tokens": 730, "output_tokens": 292}
SWITCHYARD_COUNTS = {"requests": 7, "input_tokens": 259, "cached_tokens": 252, "output_tokens": 56}


def page_of(prefix, series, labels=("",)):
    return "".join(
        f"# TYPE {prefix}{name} counter\n" + "".join(f"{prefix}{name}{x} {n}\n" for x in labels)
        for name, n in series.items()
    )


def test_llama_servers_preset_takes_the_counters_and_not_their_namesakes():
    series = {"prompt_tokens_total": 61, "tokens_predicted_total": 17}
    namesakes = {"prompt_tokens_seconds": 30.5, "tokens_predicted_seconds_total": 2.25}
    page = page_of("llamacpp:", namesakes | series)
    wanted = {"fresh_input_tokens": 61, "output_tokens": 17}
    assert counts_on(page, Ledger(kind="llama-server")) == wanted


def test_switchyards_preset_adds_its_models_up_and_leaves_refused_requests_out():
    tokens = {"prompt_tokens_total": 50, "cached_tokens_total": 20, "completion_tokens_total": 9}
    models = ('{model="small"}', '{model="large"}')
    page = page_of("switchyard_", tokens | {"requests_total": 3}, models)
    page += page_of("switchyard_", {"total_requests": 10})
    wanted = {"requests": 6, "input_tokens": 100, "cached_tokens": 40, "output_tokens": 18}
    assert counts_on(page, Ledger(kind="switchyard")) == wanted


@pytest.mark.real_data
@pytest.mark.parametrize(
    ("kind", "counts"), [("llama-server", LLAMA_COUNTS), ("switchyard", SWITCHYARD_COUNTS)]
)
def test_a_preset_reads_the_page_that_the_real_server_sent(shared, kind, counts):
    response = (shared / f"stack/wire/{kind}.metrics.response.http").read_text()
    assert counts_on(response.partition("\n\n")[2], Ledger(kind=kind)) == counts


@pytest.mark.parametrize(
    ("page", "total"),
    [
        ("# TYPE tokens counter\ntokens 5\n", 5),
        ('tokens{model="a"} 5\r\ntokens{model="b"} 1.5e+03 1700000000000\r\n', 1505),
        ("tokens_created 9\nmy_tokens 9\ntokens 5", 5),
        ('broken{ " 1\ntokens 5\n', 5),
        ("tokens 0\n", 0),
        ("other 1\n", None),
    ],
)
def test_a_counter_is_the_sum_of_the_series_with_exactly_its_name(page, total):
    assert counts_on(page, TOKENS) == {"output_tokens": total}


def test_labels_narrow_a_counter():
    page = 'spend{model="a",key="x"} 0.1\nspend{model="a",key="y"} 0.2\nspend{model="b"} 4\n'
    assert counts_on(page, Ledger(cost_usd='spend{model="a"}')) == {"cost_usd": Decimal("0.3")}


@pytest.mark.parametrize("value", ["NaN", "+Inf"])
def test_a_counter_that_is_not_finite_is_refused_and_not_taken_for_a_new_one(value):
    with pytest.raises(ValueError, match="tokens is not a finite number"):
        counts_on(f"tokens {value}\n", TOKENS)


def test_a_count_that_llama_server_has_rounded_needs_a_tolerance():
    page = "llamacpp:prompt_tokens_total 1.23457e+06\n"
    with pytest.raises(ValueError, match="six digits"):
        counts_on(page, Ledger(kind="llama-server"))
    lenient = Ledger(kind="llama-server", tolerance=0.01)
    assert counts_on(page, lenient)["fresh_input_tokens"] == 1_234_570


def test_a_new_counter_rose_from_zero_and_a_reset_or_absent_one_is_unknown():
    before = {"usual": Decimal(3), "new": None, "reset": Decimal(9), "absent": None}
    after = {"usual": Decimal(8), "new": Decimal(2), "reset": Decimal(1), "absent": None}
    assert increase(before, after) == {"usual": 5, "new": 2, "reset": None, "absent": None}


@pytest.mark.parametrize(
    ("values", "settled"), [([1, 4, 7, 7, 9], 7), (range(100), meters.MOST_READS)]
)
def test_a_meter_waits_for_late_counts_but_not_for_ever(values, settled, monkeypatch):
    monkeypatch.setattr(meters, "SETTLE_S", 0)
    values = iter(values)

    async def page(_):
        return web.Response(text=f"tokens {next(values)}\n")

    async def read():
        async with RawTestServer(page) as server:
            return await Meter(TOKENS, str(server.make_url("/")), None).read()

    assert asyncio.run(read()) == ({"output_tokens": settled}, f"tokens {settled}\n")


def test_an_arms_key_and_authority_serve_for_pages_on_its_own_server_only(tmp_path):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(ca_file := str(tmp_path / "ca.pem"))

    async def page(request):
        return web.Response(text=request.headers.get("x-key", "no key"))

    async def read():
        await (secure := RawTestServer(page)).start_server(ssl=context)
        async with secure, RawTestServer(page) as plain:
            own, other = f"https://127.0.0.1:{secure.port}/", f"http://127.0.0.1:{plain.port}/"
            target = Target(f"{own}v1", {}, {"x-key": "its key"}, {}, ca_file)
            with pytest.raises(FETCH_ERRORS, match="certificate verify failed"):
                await fetch_page(own, dataclasses.replace(target, url=other))
            return await fetch_page(own, target), await fetch_page(other, target)

    assert asyncio.run(read()) == ("its key", "no key")
