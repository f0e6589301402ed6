"""Threads: a transcript, and the grants minted on it."""

import itertools
import uuid

from .grants import Grant, total_spend
from .values import Json, timestamp

# Ids rise with gaps, so a client cannot page by counting.
_event_ids = itertools.count(1001, 3)


class Thread:
    """One thread, opened from a valid request."""

    def __init__(self, account: str, lane: str, model: str, body: Json) -> None:
        self.id = str(uuid.uuid4())
        self.account, self.lane, self.model = account, lane, model
        self.repository: str | None = body.get("repository")
        self.visibility: str = body.get("visibility") or "dark"
        self.status = "open"
        self.report: str | None = None
        self.report_type: str | None = None
        self.error_code: str | None = None
        self.completed_at: str | None = None
        self.events: list[Json] = []
        self.grants: list[Grant] = []
        self._opening = {
            "objective": body["objective"],
            "reasoning_effort": body.get("reasoning") or "high",
            "permission_profile": body.get("permission_profile") or "read_only",
            "started_at": timestamp(),
        }
        self.append("thread.opened", {})
        if self.visibility != "dark":
            self.append("thread.visibility_set", {"visibility": self.visibility})

    def append(self, event_type: str, payload: Json) -> Json:
        """Store an event, even if it repeats another."""
        now = timestamp()
        event = {
            "id": next(_event_ids),
            "schema": "openagents.thread.event.v1",
            "event_type": event_type,
            "payload": payload,
            "emitted_at": now,
            "inserted_at": now,
        }
        self.events.append(event)
        return event

    def revoke_grant(self) -> None:
        """End the live grant, if there is one."""
        if self.grants:
            self.grants[-1].revoke()

    def close(self, status: str, error_code: str | None = None) -> None:
        """Make the thread terminal."""
        self.status, self.error_code, self.completed_at = status, error_code, timestamp()
        self.revoke_grant()

    def close_if_spent(self) -> None:
        """Fail an open thread whose grant is exhausted or expired."""
        spent = self.grants and self.grants[-1].status in ("exhausted", "expired")
        if self.status == "open" and spent:
            self.close("failed", "authority_spent")

    def reopen(self) -> None:
        """Take back a report."""
        self.status = "open"
        self.report = self.report_type = self.error_code = self.completed_at = None
        self.append("thread.reopened", {})

    def view(self, *, newest: bool) -> Json:
        """Spell the thread as the API does, without its model or lane."""
        later = {"report_type": self.report_type, "spend": total_spend(self.grants)}
        return {
            "id": self.id,
            "status": self.status,
            "generation": len(self.grants),
            "event_count": len(self.events),
            "repository": self.repository,
            "visibility": self.visibility,
            **self._opening,
            "report": self.report,
            "error_code": self.error_code,
            "completed_at": self.completed_at,
            **(later if newest else {}),
        }
