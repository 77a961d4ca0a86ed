"""The spelling of versions and requirements, with `packaging` as the oracle."""

import itertools
import random
from collections import defaultdict

import pytest
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from samerun.audit.comparison.spelling import canonical_version, requirement_meaning

ENVIRONMENTS = [
    {"os_name": system, "python_version": python, "extra": extra}
    for system in ("nt", "posix")
    for python in ("3.9", "3.12")
    for extra in ("", "a-b")
]


def spell_requirement(meaning, style):
    """One generator chooses what a requirement means, and the other how it is written."""

    def gap():
        return style.choice(["", " "])

    def joined(parts, separator):
        return separator.join(style.sample(parts, len(parts)))

    def marker(depth):
        if depth and meaning.random() < 0.6:
            word = meaning.choice([" and ", " or "])
            return f"({gap()}{joined([marker(depth - 1), marker(depth - 1)], word)})"
        variable, operator, values = meaning.choice(
            [
                ("os_name", "==", ["nt"]),
                ("os_name", " not in ", ["nt java"]),
                ("python_version", "<", ["3.10"]),
                ("extra", "==", ["a-b", "A_B"]),
            ]
        )
        quote = style.choice("'\"")
        return f"{variable}{gap()}{operator}{gap()}{quote}{style.choice(values)}{quote}"

    text = style.choice(meaning.choice([["a-b", "A_b", "a.-b"], ["ab", "AB"]]))
    if extras := meaning.sample(["x", "y-z"], meaning.randrange(3)):
        text += f"{gap()}[{joined(extras, ',' + gap())}]"
    specifiers = []
    for _ in range(meaning.randrange(3)):
        version = meaning.choice(["1.0", "1.0.0", "2.1rc1"])
        specifiers.append(meaning.choice([">=", "~=", "!="]) + gap() + version)
    if specifiers:
        text += gap() + style.choice(["{}", "({})"]).format(joined(specifiers, "," + gap()))
    if meaning.random() < 0.7:
        text += f"{gap()};{gap()}{marker(2)}"
    return text


def behaviour(text):
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        return "invalid"
    applies = []
    for environment in ENVIRONMENTS:
        try:
            applies.append(not requirement.marker or requirement.marker.evaluate(environment))
        except (ValueError, KeyError):
            applies.append("undefined")
    versions = ["0.9", "1.0", "1.0.5", "1.5", "2.1rc1", "2.1", "3"]
    allowed = list(requirement.specifier.filter(versions, prereleases=True))
    extras = sorted({canonicalize_name(extra) for extra in requirement.extras})
    return repr((canonicalize_name(requirement.name), extras, allowed, requirement.url, applies))


def test_requirements_are_equal_only_if_packaging_treats_them_alike():
    chance = random.Random(0)
    texts = defaultdict(set)
    for seed in range(250):
        spellings = [spell_requirement(random.Random(seed), chance) for _ in range(3)]
        assert len(set(map(requirement_meaning, spellings))) == 1, spellings
        for text in spellings:
            texts[requirement_meaning(text)].add(text)
            for _ in range(3):
                at = chance.randrange(len(text) + 1)
                slip = chance.choice(["", *" \t()[],;'\"\\@.0*=<-#"])
                altered = text[:at] + slip + text[at + chance.randrange(2) :]
                texts[requirement_meaning(altered)].add(altered)
    for alike in texts.values():
        assert len(alike) == 1 or len(set(map(behaviour, alike))) == 1, alike


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (
            "a; os_name=='a' or os_name=='b' and extra=='c'",
            "a; (os_name=='a' or os_name=='b') and extra=='c'",
        ),
        ("a; os_name in 'nt'", "a; 'nt' in os_name"),
        ("a; os_name == 'NT'", "a; os_name == 'nt'"),
        ("a~=2.1rc1", "a~=2.1.c1"),
        ("a===1.0", "a===1.00"),
        ("a @ https://example.org/A", "a @ https://example.org/a"),
        ("\u212a", "k"),
    ],
)
def test_close_spellings_of_other_meanings_stay_apart(first, second):
    assert requirement_meaning(first) != requirement_meaning(second)


def test_a_version_is_spelled_as_packaging_spells_it():
    for parts in itertools.product(
        ["", "V", "0!", "2!"],
        ["1", "01.0", "1..0"],
        ["", "a", "-Beta.2", "pre1", "c-"],
        ["", ".post", "rev3"],
        ["", "_dev", ".dev04"],
        ["", "+Local-1"],
    ):
        text = "".join(parts)
        try:
            expected = str(Version(text))
        except InvalidVersion:
            expected = text
        assert canonical_version(text) == expected
