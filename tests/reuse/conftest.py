import pytest

from gateway.provider import Provider


@pytest.fixture
def provider():
    with Provider() as served:
        yield served
