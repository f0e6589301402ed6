"""What tests need from outside the repository, and what becomes of them when it is missing."""

import os

import pytest

# Put before a command that calls out by default.
ONLY_LOOPBACK = [
    *("unshare", "--net", *(["--map-root-user"] if os.geteuid() else []), "sh", "-c"),
    'ip link set lo up && [ "$(ip -o link | wc -l)" = 1 ] && exec "$@"',
    "sh",
]


def unavailable(reason):
    """Skip the test, except in CI, where a skip would pass for a success."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
