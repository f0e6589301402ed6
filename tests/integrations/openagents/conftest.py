import contextlib

import pytest
from support.servers import running_simulator
from support.standin import TOKEN, running_standin

from abreast.integrations.openagents import client, grants


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    """Try as often as ever. The stand-in's faults count requests, so waiting changes nothing."""
    for module, name in ((client, "PAUSES_BETWEEN_TRIES_S"), (grants, "PAUSES_BEFORE_GIVING_UP_S")):
        monkeypatch.setattr(module, name, [0.01] * len(getattr(module, name)))


@pytest.fixture(scope="package")
def upstream():
    with running_simulator() as base:
        yield base


@pytest.fixture
def start_service(upstream, monkeypatch):
    """Start stand-ins in front of the simulator, with the account's token in the environment."""
    monkeypatch.setenv("OPENAGENTS_TOKEN", TOKEN)
    with contextlib.ExitStack() as stack:
        yield lambda *options: stack.enter_context(
            running_standin(upstream, "--delay-ms", "1", "--buffered-cap", "12", *options)
        )


@pytest.fixture
def service(start_service):
    return start_service()


@pytest.fixture(scope="module")
def shared_service(upstream):
    with running_standin(upstream) as standin:
        yield standin
