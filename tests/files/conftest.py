import pytest
from support.hub import running_hub


@pytest.fixture
def hub(tmp_path):
    with running_hub(tmp_path / "hf") as served:
        yield served
