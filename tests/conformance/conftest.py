import pytest
from support.faulty_gateway import running_gateway


@pytest.fixture(scope="module")
def gateway():
    with running_gateway() as running:
        yield running
