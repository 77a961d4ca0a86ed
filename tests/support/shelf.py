"""Made-up packages with many releases, whose names no index has."""

import uuid

from support.wheels import make_wheel

GOOD, BAD = "def price(): return 5", "def price(): return 6"
SCRIPT = "import srshop as shop\nassert shop.price() == 5, f'the price is {shop.price()}'\n"
TEST = "import srshop as shop\ndef test_price(): assert shop.price() == 5\ndef test_other(): pass\n"


def publish(folder, name, releases, **more):
    """Write the releases 1, 2, ... Each is a module's text, or that and its requirements."""
    for number, release in enumerate(releases, 1):
        text, *requires = [release] if isinstance(release, str) else release
        make_wheel(folder, name, str(number), {f"{name}.py": text}, requires=requires, **more)


def shelf_for(project, tmp_path):
    """A folder for releases, which the project's pip settings lead to beside the usual index."""
    project.environment["PIP_FIND_LINKS"] = str(tmp_path / "shelf")
    return tmp_path / "shelf"


def unique(text):
    """The text, changed so that the shared cache knows no run of it."""
    return f"{text}\n# {uuid.uuid4()}\n"


def culprits(done):
    return [(each["name"], each["good"], each["bad"]) for each in done.json["culprits"]]
