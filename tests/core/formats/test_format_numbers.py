"""Each type of document counts its own formats, and a plan's defaults belong to its format."""

from typing import Literal

import pytest
from pydantic import Field

from samerun.core.formats.document import NewerFormat, parse
from samerun.core.formats.manifest import LocalSource, Manifest
from samerun.core.plan import parse as plans
from samerun.core.plan.model import Check, Plan
from samerun.errors import SamerunError

SMALLEST = b"""
name = "p"
python = "3.12"
snapshots.s.path = "."
checks.c.pytest = []
checks.c.expect = [{tests = "*"}]
checks.c.routes.r = {role = "main", url = "https://example.org", model = "m"}
"""
FORMAT_1_DEFAULTS = {
    "format": 1,
    "name": "p",
    "python": ["3.12"],
    "platforms": ["linux-64"],
    "requirements": [],
    "programs": [],
    "from_source": [],
    "snapshots": {"s": {"path": "."}},
    "checks": {
        "c": {
            "pytest": [],
            "inputs": [],
            "outputs": [],
            "show": [],
            "env": {},
            "timeout": 600,
            "memory_mib": 4096,
            "disk_mib": 4096,
            "log_mib": 32,
            "processes": 1024,
            "expect": [{"tests": ["*"], "outcome": "failed", "reason": ""}],
            "routes": {
                "r": {"role": "main", "url": "https://example.org", "model": "m", "fallback": False}
            },
        }
    },
}


class LaterSource(LocalSource):
    format: Literal[1, 2, 3, 4] = 1
    commit: str | None = None


class LaterCheck(Check):
    timeout: int = 60


class LaterPlan(Plan):
    format: Literal[2]
    checks: dict[str, LaterCheck] = Field(min_length=1)


def test_the_defaults_of_format_1_are_fixed():
    assert plans.parse_plan(SMALLEST, "plan").data() == FORMAT_1_DEFAULTS


def test_a_later_plan_format_has_its_own_defaults(monkeypatch):
    later = b"format = 2\n" + SMALLEST
    with pytest.raises(SamerunError, match=r"it has format 2.*\nUpgrade samerun"):
        plans.parse_plan(later, "plan")
    monkeypatch.setitem(plans.PLAN_FORMATS, 2, LaterPlan)
    assert plans.parse_plan(later, "plan").checks["c"].limits().seconds == 60
    assert plans.parse_plan(SMALLEST, "plan").data() == FORMAT_1_DEFAULTS


def test_one_type_gains_a_format_and_the_others_do_not():
    later = b'{"format": 4, "commit": "c", "tree": {"format": 1, "files": {}}}'
    assert parse(LaterSource, later).commit == "c"
    with pytest.raises(NewerFormat, match="it has format 4, and this samerun reads format 3"):
        parse(LocalSource, later)
    with pytest.raises(NewerFormat):
        parse(LaterSource, later.replace(b'"format": 1', b'"format": 2'))


def test_a_type_that_gained_a_format_writes_its_old_documents_as_before():
    tree = Manifest(files={})
    assert LaterSource(tree=tree).encode() == LocalSource(tree=tree).encode()
