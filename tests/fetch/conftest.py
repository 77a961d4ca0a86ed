import pytest

from support.mirror_user import User
from support.network import Certificates
from support.surroundings import host_with


@pytest.fixture(scope="session")
def surroundings(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates")), host_with("--unshare-net")


@pytest.fixture
def user(surroundings, tmp_path):
    return User(tmp_path, *surroundings)
