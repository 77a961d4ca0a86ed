"""Made-up packages with many releases, whose names no index has."""

import uuid

from support.index import LoopbackIndex
from support.wheels import make_wheel

GOOD, BAD = "def price(): return 5", "def price(): return 6"
SCRIPT = "import srshop as shop\nassert shop.price() == 5, f'the price is {shop.price()}'\n"
TEST = "import srshop as shop\ndef test_price(): assert shop.price() == 5\ndef test_other(): pass\n"

_SERVED = []


def publish(folder, name, releases, **more):
    """Write the releases 1, 2, ... Each is a module's text, or that and its requirements."""
    for number, release in enumerate(releases, 1):
        text, *requires = [release] if isinstance(release, str) else release
        make_wheel(folder, name, str(number), {f"{name}.py": text}, requires=requires, **more)


def shelf_for(project, tmp_path):
    """A folder for releases, which the project's pip settings lead to beside the usual index.

    They are newer than anything else, so a control by their day has nothing older to try.
    """
    (folder := tmp_path / "shelf").mkdir(exist_ok=True)
    if not _SERVED:  # one for all the tests of this process, which run in turn
        _SERVED.append(LoopbackIndex(folder).__enter__())
    index = _SERVED[0]
    index.folder, index.default_upload = folder, "2100-01-01T00:00:00Z"
    project.environment["PIP_EXTRA_INDEX_URL"] = index.url
    return folder


def date(index, **days):
    """Give the releases 1, 2, ... of each package their days."""
    for name, listed in days.items():
        for number, day in enumerate(listed.split(), 1):
            index.uploaded[f"{name}-{number}-py3-none-any.whl"] = f"{day}T12:00:00Z"


def unique(text):
    """The text, changed so that the shared cache knows no run of it."""
    return f"{text}\n# {uuid.uuid4()}\n"


def culprits(done):
    return [(each["name"], each["good"], each["bad"]) for each in done.json["culprits"]]
