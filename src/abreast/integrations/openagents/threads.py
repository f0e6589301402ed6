"""Threads: open one, find a run's own, and close one on any revision of the service."""

from typing import Any
from urllib.parse import quote

import msgspec

from abreast.integrations.openagents.client import Client, RefusalError, within_bytes

PAGE = 50

_LONGEST_REPORT = 32_768


class Thread(msgspec.Struct, frozen=True, kw_only=True):
    """A thread, as far as we need it."""

    id: str
    status: str
    repository: str | None = None

    @property
    def path(self) -> str:
        """Its route."""
        return f"/threads/{quote(self.id, safe='')}"


class GrantUsage(msgspec.Struct, frozen=True, kw_only=True):
    """A grant's running totals. The cost is absent if it is unpriced."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    served_model: str | None = None
    estimated_cost_microusd: int | None = None


class Grant(msgspec.Struct, frozen=True, kw_only=True):
    """The right to call the proxy. Its token is shown once, when it is minted."""

    token: str | None = None
    call_count: int | None = None
    usage: GrantUsage = GrantUsage()
    limits: dict[str, int | None] = {}


class Granted(msgspec.Struct, frozen=True, kw_only=True):
    """A thread and its newest grant."""

    thread: Thread
    grant: Grant | None = None


class _Listing(msgspec.Struct):
    threads: list[Thread]


def labelled(client: Client, label: str) -> list[Thread]:
    """Return the newest threads with a label. Opening is not idempotent, so this finds strays."""
    path = f"/threads?limit={PAGE}&repository={quote(label, safe='')}"
    # Checked here too: a service that ignored the filter must not get us to close others' threads.
    return [t for t in client.call("GET", path, _Listing).threads if t.repository == label]


def close(
    client: Client, thread: Thread, report: str, failure: tuple[str, str] | None
) -> Grant | None:
    """End a thread, and return the grant that this revokes. `failure` is a status and a code."""
    body: dict[str, Any] = {"status": "succeeded", "report": within_bytes(report, _LONGEST_REPORT)}
    if failure:
        body["status"], body["error_code"] = failure
    try:
        return client.call("POST", f"{thread.path}/report", Granted, body).grant
    except RefusalError as refusal:
        if refusal.status == 404:  # a revision without reports, which can only say "cancelled"
            return client.call("DELETE", thread.path, Granted).grant
        if refusal.code != "thread_terminal":
            raise
    return None
