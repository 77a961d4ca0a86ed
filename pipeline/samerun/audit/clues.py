"""Gather what a source and a published file tell of how that file was built."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from samerun.audit.environments import Clues
from samerun.audit.generators import objection, parse_generator
from samerun.audit.published import Published
from samerun.audit.switches import switches
from samerun.errors import SamerunError
from samerun.sources.build_system import build_system, compilers
from samerun.store.tree import Tree


class Suspect(NamedTuple):
    """A published file, as far as it guides its own rebuild."""

    kind: Literal["pure", "compiled", "sdist"]
    uploaded: datetime | None
    pythons: Sequence[str]  # the likeliest first
    generator: str | None


def gather_clues(
    published: Published, suspect: Suspect, name: str, source: Tree
) -> tuple[Clues, list[str]]:
    """The clues, and a note if the suspect's generator cannot be true. `name` is the source's."""
    if not suspect.pythons:
        raise SamerunError("it supports no Python that samerun has, which is 3.9 or later", "")
    if not (system := build_system(name, source)):
        raise SamerunError(f"{name} has no setup.py, and no pyproject.toml for a package", "")
    generator, notes = parse_generator(suspect.generator or "", system.backend), []
    if generator and generator.pin == published.pin:  # a back end that has built itself
        generator = None
    if generator and (why := objection(generator, system, published.releases, suspect.uploaded)):
        notes.append(f"The wheel says that {generator} built it, but {why}. That was not used.")
        generator = None
    is_compiled = suspect.kind == "compiled"
    clues = Clues(
        suspect.pythons,
        suspect.uploaded,
        generator,
        uses_setuptools=system.backend.startswith("setuptools."),
        compilers=tuple(compilers(source, system)),
        is_compiled=is_compiled,
        switches={} if suspect.kind == "sdist" else switches(source, system, is_compiled),
    )
    return clues, notes
