import itertools

import pytest

from samerun.image.target import GLIBCS
from samerun.lock.recipe import recipe
from samerun.verify.shipped import is_shipped, recipe_digest


def test_todays_recipes_are_known():
    platforms = ["linux-64", "linux-aarch64"]
    every = itertools.product(["3.9", "3.14t"], platforms, [False, True], GLIBCS)
    assert {
        recipe_digest(e) for e in itertools.starmap(recipe, every) if not is_shipped(e)
    } == set()


@pytest.mark.parametrize(
    "change",
    [
        {"files": {"usr/lib/python3.12/json/__init__.py": "loads = None"}},
        {"generate": "print()"},
        {"headers": "lib/python3.12"},
    ],
)
def test_one_that_could_replace_upstreams_files_is_not(change):
    assert not is_shipped(recipe("3.12", "linux-64", False).model_copy(update=change))
