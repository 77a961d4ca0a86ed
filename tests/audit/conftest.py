import pytest

from support.publishing import Publisher, source


@pytest.fixture
def publish(index):
    return Publisher(index)


@pytest.fixture
def repository(make_project, tmp_path):
    made = make_project(tmp_path / "repository")
    for path, content in source().items():
        made.write(path, content)
    made.git("init")
    made.git("add", ".")
    made.git("commit", "-m", "Release")
    made.git("tag", "v1.0")
    made.write("demo/later.py", "")
    made.git("add", ".")
    made.git("commit", "-m", "Go on")
    return made
