"""The files of a bundle that could not be held against upstream, and a summary of them."""

from collections.abc import Iterable
from dataclasses import dataclass

from samerun.core.text import printable, short_list

_NAMES_IN_A_SENTENCE = 3
_MOST_SENTENCES = 6


@dataclass(frozen=True)
class Unchecked:
    """A file whose bytes may be upstream's, but for which there is only the bundle's word.

    Attributes:
        name: The file's name, or the path of one of the plan's downloads.
        why: A short reason. It holds no address and no secret, so it can be published.
    """

    name: str
    why: str


def unchecked_sentences(unchecked: Iterable[Unchecked]) -> list[str]:
    """A few sentences for a terminal, one for each reason.

    The rarest reason comes first, so that one odd file is not lost among many that were offline.
    """
    names: dict[str, list[str]] = {}
    for file in unchecked:
        names.setdefault(file.why, []).append(file.name)
    groups = sorted(names.items(), key=lambda group: len(group[1]))
    if len(groups) > _MOST_SENTENCES:
        rest = [name for _, files in groups[_MOST_SENTENCES - 1 :] for name in files]
        groups[_MOST_SENTENCES - 1 :] = [("of other reasons, which --json lists", rest)]
    sentences = []
    for why, files in groups:
        listed = short_list(files, _NAMES_IN_A_SENTENCE)
        sentences.append(printable(f"Not checked against upstream, because {why}: {listed}."))
    return sentences
