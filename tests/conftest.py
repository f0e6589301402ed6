import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")

REPOSITORY = Path(__file__).parent.parent


@pytest.fixture(scope="session")
def shared():
    """The folder of real traces, wire captures and the yardstick."""
    folder = (REPOSITORY / os.environ.get("ABREAST_TEST_DATA", "../shared")).resolve()
    if not (folder / "tools/yardstick.py").exists():
        pytest.skip(
            "no test data: point ABREAST_TEST_DATA at the folder that holds data/ and tools/"
        )
    return folder
