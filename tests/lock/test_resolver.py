"""The resolver, with pip as the oracle wherever pip makes a choice."""

import json
import random
import subprocess
import sys
from email import message_from_string

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

from samerun.errors import SamerunError
from samerun.fetch.archives import Archives
from samerun.image.target import Target
from samerun.lock.existing import ExistingLocks
from samerun.lock.provider import OwnProject, Wanted
from samerun.lock.releases import Releases
from samerun.lock.resolver import resolve
from samerun.store.cache import open_cache
from support.small_projects import make_sdist
from support.wheels import make_wheel

TARGET = Target("3.11", "linux-64", "3.11.9")


@pytest.fixture
def links(tmp_path, monkeypatch):
    (folder := tmp_path / "links").mkdir()
    settings = {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": folder, "SAMERUN_CACHE": tmp_path / "cache"}
    for name, value in settings.items():
        monkeypatch.setenv(name, str(value))
    return folder


def resolved(*requirements, snapshot=None, from_source=()):
    def sdist_metadata(package):
        return message_from_string(f"Name: {package.name}\nVersion: {package.version}\n")

    wanted = Wanted([*map(Requirement, requirements)], TARGET, snapshot, from_source, [])
    with open_cache(rehash=False) as cache:
        return resolve(wanted, Releases(Archives(cache), ExistingLocks(None)), sdist_metadata)


def versions(resolution):
    return {package.name: package.version for package in resolution.packages}


def own(version, *requires):
    metadata = "Provides-Extra: fast\n" + "".join(f"Requires-Dist: {each}\n" for each in requires)
    return OwnProject("kit", Version(version), message_from_string(metadata), "the snapshot")


def fill_at_random(folder, chance):
    """Write releases that need each other, with conflicts. Returns requirements to start from."""
    names = chance.sample(["ant", "bee", "cat", "dog", "eel", "fox", "gnu"], 7)

    def requirement(name):
        extra = "[more]" if chance.random() < 0.2 else ""
        return name + extra + chance.choice(["", "", "", ">=2", "<3", "<2", "!=3", "==2.*"])

    for number, name in enumerate(names):
        for version in ("1", "2", "3", "4rc1"):
            later = names[number + 1 :]
            requires = [
                *map(requirement, chance.sample(later, min(len(later), chance.randrange(3))))
            ]
            requires += [f"{requirement(each)}; extra == 'more'" for each in later[-1:]]
            requires += ["broken (>=1.*)"] * (chance.random() < 0.08)
            python = chance.choice(["", "", "Requires-Python: >=3\n", "Requires-Python: >=3.8\n"])
            python = "Requires-Python: <3\n" if chance.random() < 0.08 else python
            metadata = f"Provides-Extra: more\n{python}"
            make_wheel(folder, name, version, requires=requires, metadata=metadata)
    return [*map(requirement, chance.sample(names[:5], 3))]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(25))
def test_it_chooses_and_orders_as_pip_does(seed, links, tmp_path):
    requirements = fill_at_random(links, random.Random(seed))
    command = [sys.executable, "-m", "pip", "install", "--no-compile", "--target", tmp_path / "to"]
    report = tmp_path / "report.json"
    pip = subprocess.run([*command, "--report", report, *requirements], capture_output=True)
    if pip.returncode:
        with pytest.raises(SamerunError):
            resolved(*requirements)
        return
    chosen = [each["metadata"] for each in json.loads(report.read_text())["install"]]
    ours = resolved(*requirements)
    assert versions(ours) == {each["name"]: each["version"] for each in chosen}
    assert f"Installing collected packages: {', '.join(ours.order)}\n" in pip.stdout.decode()


def test_a_release_with_bad_metadata_is_skipped_with_a_note(links):
    make_wheel(links, "wobbly", "1.0")
    make_wheel(links, "wobbly", "2.0", requires=["other (>=0.5.*)"])
    make_wheel(links, "wobbly", "3.0").rename(links / "wobbly-4.0-py3-none-any.whl")
    resolution = resolved("wobbly")
    assert versions(resolution) == {"wobbly": "1.0"}
    assert [note.split(" was")[0] for note in resolution.notes] == ["wobbly 4.0", "wobbly 2.0"]
    with pytest.raises(SamerunError, match=r"'other \(>=0.5.\*\)' is invalid"):
        resolved("wobbly==2.0")


def test_an_extra_that_a_release_does_not_offer_is_named(links):
    make_wheel(links, "plain", "1.0", requires=["absent; extra == 'more'"])
    assert "has no extra 'more'" in resolved("plain[more]").notes[0]


def test_it_stops_where_pip_would_build_and_never_takes_an_older_sdist(links):
    make_sdist(links, "driver", "0.1", {})
    make_sdist(links, "driver", "2.0", {})
    make_wheel(links, "driver", "2.0", tag="cp311-cp311-win_amd64")
    with pytest.raises(
        SamerunError, match=r'driver 2.0 .*\n.*from_source = \["other", "driver"\]$'
    ):
        resolved("driver", from_source=["other"])
    assert versions(resolved("driver", from_source=["Driver"])) == {"driver": "2.0"}
    assert versions(resolved("driver<1")) == {"driver": "0.1"}


def test_a_conflict_does_not_slide_back_to_an_sdist_or_past_one(links):
    make_wheel(links, "tool", "3.0", requires=["absent"])
    make_sdist(links, "tool", "2.0", {})
    make_wheel(links, "tool", "1.0")
    with pytest.raises(SamerunError, match=r"pip would build tool 2\.0"):
        resolved("tool")


def test_a_release_that_needs_a_newer_glibc_is_named(links):
    make_wheel(links, "fresh", "1.0")
    make_wheel(links, "fresh", "2.0", tag="py3-none-manylinux_2_34_x86_64")
    (note,) = resolved("fresh").notes
    assert "fresh 1.0 was chosen" in note and "2.0 need glibc 2.34" in note
    assert resolved("fresh<2").notes == []


def test_dependencies_must_accept_the_snapshot_if_any_release_does(links):
    make_wheel(links, "plugin", "1.0", requires=["kit[fast]>=1"])
    make_wheel(links, "plugin", "2.0", requires=["kit>=2"])
    make_wheel(links, "speedy", "1.0")
    fitting = resolved("plugin", "kit==9", snapshot=own("1.5", "speedy; extra == 'fast'"))
    assert (versions(fitting), fitting.notes) == ({"plugin": "1.0", "speedy": "1.0"}, [])
    too_old = resolved("plugin", snapshot=own("0.5"))
    assert versions(too_old) == {"plugin": "2.0"}
    assert too_old.notes == ["plugin 2.0 requires kit>=2, and gets the snapshot, which is 0.5."]
