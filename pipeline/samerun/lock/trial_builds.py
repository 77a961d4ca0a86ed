"""The result of building a source tree once while locking, and the retry with Git."""

from collections.abc import Callable
from email.message import Message
from typing import NamedTuple

from samerun.build.distributions import NeedsGit, Origin
from samerun.core.formats.locks import ImageSpec


class Built(NamedTuple):
    """The result of a trial build: the spec of the build image, and the wheel's metadata."""

    builder: ImageSpec
    metadata: Message
    requires: list[str]  # the build's own, from pyproject.toml
    origin: Origin


def with_git_if_asked(build: Callable[[Origin], Built], origin: Callable[[bool], Origin]) -> Built:
    """Build without Git, and then with it if the back end turns out to ask."""
    try:
        return build(origin(False))
    except NeedsGit:
        return build(origin(True))
