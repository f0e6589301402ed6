"""The OpenAgents stand-in. Its package's docstring describes its options, state and settings."""

import contextlib
import sys
from dataclasses import dataclass
from pathlib import Path

import httpx

from support.servers import serving_warm

STANDIN = Path(__file__).parents[2] / "examples/openagents/standin"
TOKEN = "oa_pat_00000000-0000-4000-8000-000000000000.standin-test-secret"


@dataclass
class Standin:
    base: str
    token: str
    control: httpx.Client

    def state(self):
        return self.control.get("/_standin/state").raise_for_status().json()

    def set(self, **settings):
        response = self.control.post("/_standin/set", json=settings)
        assert response.status_code == 200, response.text


@contextlib.contextmanager
def running_standin(upstream_url, *options):
    command = [sys.executable, STANDIN, "--upstream", upstream_url, *options]
    with serving_warm(command, env={"OPENAGENTS_TOKEN": TOKEN}) as base:
        assert base, "the stand-in did not start"
        # It speaks plain HTTP, and loading the certificates would cost as much as starting it.
        with httpx.Client(base_url=base, timeout=30, trust_env=False, verify=False) as control:
            yield Standin(base, TOKEN, control)
