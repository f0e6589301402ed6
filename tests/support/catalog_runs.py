"""Short recipes for the OpenAgents stand-in, and readings of its state."""

from support.command import small_trace, write_recipe

VENDOR_IDS = {"small": "sim-small", "large": "sim-large"}
PROXY = "/api/inference/proxy"


def catalog_recipe(folder, service, upstream, *, names=("small",), provider=None, **settings):
    table = {"name": "openagents", "origin": service.base, "buffered_output_cap": 12}
    document = {
        "provider": table | {"models": list(names)} | (provider or {}),
        "arms": [{"name": "direct", "url": f"{upstream}/v1"}, {"name": "proxy"}],
        "models": [
            {"name": name, "arms": {"direct": {"model": vendor_id}}}
            for name, vendor_id in VENDOR_IDS.items()
        ],
        "budget": {"tokens": 10**6},
        "traces": [small_trace(name) | {"system_tokens": 64} for name in "ab"],
    }
    return write_recipe(folder, {}, **document | settings)


def entry(name, vendor_id="sim-small", **fields):
    rates = {"input_per_million_tokens": 150_000, "output_per_million_tokens": 500_000}
    priced = {"pricing_basis": "declared", "pricing": rates}
    return {"id": name, "vendor_id": vendor_id, "max_output": 8} | priced | fields


def transcripts(service):
    return [t for t in service.state()["threads"] if "/grants/" not in t["repository"]]


def own_events(thread):
    return [event for event in thread["events"] if event["event_type"].startswith("abreast.")]


def kinds(thread):
    return [event["event_type"].removeprefix("abreast.") for event in own_events(thread)]


def grants(service):
    return [grant for thread in service.state()["threads"] for grant in thread["grants"]]


def live_grants(service):
    return [grant for grant in grants(service) if grant["status"] == "active"]
