import pytest

from support.distributions import Shelf


@pytest.fixture
def shelf(tmp_path):
    return Shelf(tmp_path)
