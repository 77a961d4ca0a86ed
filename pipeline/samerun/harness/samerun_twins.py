"""Makes an installed module and its twin in the source tree one file, where a tool needs that.

Tests import the installed wheel. But coverage's settings and pytest's paths name the source tree,
as after an editable install. Both tools follow links, so the installed module becomes one.
"""

import os

from samerun_observer import after_import

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

TWINS = "/run/samerun/twins.txt"  # each line has an installed file, a tab, and its twin


def read_twins() -> dict[str, str]:
    """The installed files, by their twins."""
    try:
        with open(TWINS, encoding="utf-8") as file:
            pairs = [line.split("\t") for line in file.read().split("\n")]
    except OSError:
        return {}
    return {twin: installed for installed, twin in pairs}


def link(twins: dict[str, str]) -> None:
    for twin, installed in twins.items():
        try:
            if not os.path.islink(installed) and have_same_bytes(installed, twin):
                # Other processes may be importing it, or doing the same.
                os.symlink(twin, temporary := f"{installed}.{os.getpid()}")
                os.replace(temporary, installed)
        except OSError:  # the check has removed one of the two
            pass


def have_same_bytes(one: str, other: str) -> bool:
    with open(one, "rb") as first, open(other, "rb") as second:
        return first.read() == second.read()


def link_for_coverage(module: "Any") -> None:
    usual = module.Coverage.start

    def start(self: "Any") -> "Any":
        settings = ["source", "source_dirs", "run_include", "run_omit", "report_include"]
        named = " ".join(str(getattr(self.config, name, "")) for name in settings)
        twins = read_twins()
        for twin, installed in list(twins.items()):
            # Settings that name the installed package were written for such an install.
            package = installed.partition("/site-packages/")[2].partition("/")[0]
            if f"site-packages/{package.removesuffix('.py')}" in named:
                del twins[twin]
        link(twins)
        return usual(self)

    module.Coverage.start = start


def start() -> None:
    after_import("coverage.control", link_for_coverage)
