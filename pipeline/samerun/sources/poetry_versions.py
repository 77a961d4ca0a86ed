"""Translate Poetry's version constraints into standard specifiers (PEP 440)."""

import re

CLAUSE = re.compile(r"(\^|~=|~|[<>!=]=?)?\s*v?([0-9][^\s,]*)")


def specifiers(constraint: str) -> list[str]:
    """Translate a version constraint, such as `^1.2` into `>=1.2,<2`.

    The standard has no `||`, so the result has one specifier for each alternative.
    """
    return [
        ",".join(_clause(*found) for found in CLAUSE.findall(alternative))
        for alternative in re.split(r"\|\|?", constraint)
    ]


def _clause(operator: str, version: str) -> str:
    if operator not in ("^", "~"):
        return ("==" if operator in ("", "=") else operator) + version
    version = version.removesuffix(".*")
    numbers = [int(part) for part in re.split(r"[^0-9.]", version)[0].split(".") if part]
    if operator == "~":
        fixed = min(len(numbers), 2)
    else:
        fixed = next((place for place, number in enumerate(numbers, 1) if number), len(numbers))
    ceiling = [*numbers[: fixed - 1], numbers[fixed - 1] + 1]
    return f">={version},<{'.'.join(map(str, ceiling))}"
