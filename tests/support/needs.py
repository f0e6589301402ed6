"""What becomes of a test when something outside the repository is missing."""

import os

import pytest


def unavailable(reason):
    """Skip the test, except in CI, where a skip would pass for a success."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
