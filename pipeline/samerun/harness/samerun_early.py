"""A pytest plugin for the early look. It runs the listed tests in their order, for a short time.

It collects a folder, file or class only when a test's turn has come, and within what the check
itself selects. No cell loads it. PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import json
import os
import signal
import time
from collections.abc import Iterator
from typing import Any

import pytest
from _pytest.runner import collect_one_node

ORDERS = "/run/samerun/early.json"


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: Any) -> Any:
    """Keep pytest-cov from starting, since measuring is slow and nobody reads the result."""
    early_config.known_args_namespace.cov_source = []
    yield


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_cmdline_main(config: Any) -> Any:
    """Keep pytest-xdist from starting workers, each of which would collect everything."""
    if hasattr(config.option, "numprocesses"):
        config.option.numprocesses, config.option.dist, config.option.tx = 0, "no", []
    yield


def pytest_configure(config: Any) -> None:
    # A test that starts pytest must get an ordinary one.
    others = [name for name in os.environ.pop("PYTEST_PLUGINS", "").split(",") if name != __name__]
    if any(others):
        os.environ["PYTEST_PLUGINS"] = ",".join(others)
    with open(ORDERS, encoding="utf-8") as file:
        config.pluginmanager.register(EarlyLook(**json.load(file)), "samerun-early-look")


def is_within(inner: str, outer: str) -> bool:
    """Whether one id is the other, or that of something in it."""
    if outer in ("", ".", inner):
        return True
    return inner.startswith((f"{outer}/", f"{outer}::", f"{outer}["))


def id_of(node: Any) -> str:
    """Before pytest 8, a package has the id of its `__init__.py`."""
    if isinstance(node, pytest.Package):
        return str(node.nodeid.removesuffix("__init__.py").rstrip("/"))
    return str(node.nodeid)


class EarlyLook:
    """The plugin that takes the place of pytest's own collection and loop."""

    def __init__(self, tests: list[str], seconds: float, favourites: int) -> None:
        self.favourites = favourites  # so many first tests may take longer than `seconds`
        self.tests = tests
        self.seconds = seconds
        self.is_broken = False
        self.names = {test.partition("[")[0].rpartition("::")[2] for test in tests}
        self.whole_files = {test for test in tests if "::" not in test}
        self.tops: list[Any] = []
        self.children: dict[int, list[Any]] = {}  # by the `id` of their collector
        self.tried: set[int] = set()
        self.clock = time.monotonic  # tests may replace it

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: Any) -> bool:
        session.perform_collect(genitems=False)
        return True

    def pytest_collectreport(self, report: Any) -> None:
        self.tops = self.tops or list(report.result)  # the first report is the session's

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: Any) -> None:
        """From 9.1 on, pytest now drops each conftest.py whose folder it has not collected."""
        names = [name for name, _ in session.config.pluginmanager.list_name_plugin()]
        conftests = [name for name in names if name.endswith("/conftest.py")]
        ahead = [*self.tops] if hasattr(pytest, "Directory") else []
        while ahead:
            node = ahead.pop()
            if any(conftest.startswith(f"{node.path}/") for conftest in conftests):
                ahead += self.collect(node)

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: Any, name: str, obj: object) -> Any:
        """Leave out the other functions, which may have thousands of cases."""
        is_listed = name in self.names or collector.nodeid.partition("::")[0] in self.whole_files
        return None if is_listed or isinstance(obj, type) else []

    def collect(self, collector: Any) -> list[Any]:
        if id(collector) not in self.children:
            report = collect_one_node(collector)
            self.children[id(collector)] = report.result if report.passed else []
            collector.ihook.pytest_collectreport(report=report)
            if report.failed:
                self.is_broken = True  # the cells will end at once
                reporter = collector.config.pluginmanager.get_plugin("samerun-reporter")
                reporter.note(report.nodeid or ".", "error", "")
                reporter.conclude(report.nodeid or ".")
        return self.children[id(collector)]

    def find(self, test: str, nodes: list[Any]) -> Iterator[Any]:
        """Yield the items with this id or within it."""
        for node in nodes:
            if isinstance(node, pytest.Item):
                if is_within(node.nodeid, test):
                    yield node
            elif is_within(test, id_of(node)) or is_within(node.nodeid, test):
                yield from self.find(test, self.collect(node))

    def selected(self, session: Any, test: str) -> list[Any]:
        """The test's items, once `-k`, `-m` and the project's hooks have had their say."""
        items = [item for item in self.find(test, self.tops) if id(item) not in self.tried]
        self.tried.update(map(id, items))
        for item in items:
            item.ihook.pytest_itemcollected(item=item)
        if items:
            config = session.config
            config.hook.pytest_collection_modifyitems(session=session, config=config, items=items)
        session.items = items
        session.testscollected += len(items)
        return items

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> bool:
        deadline = None
        for number, test in enumerate(self.tests):
            if deadline and number == self.favourites:
                # A test that was quick after others may be slow alone. This ends the process.
                signal.setitimer(signal.ITIMER_PROF, deadline - self.clock() + self.seconds / 3)
            items = self.selected(session, test)
            # The first file's imports are the price of any look, so the time starts after them.
            deadline = deadline or self.clock() + self.seconds
            turn_ends = self.clock() + self.seconds / 3  # so that many cases leave time for others
            for item in items:
                self.run(item)
                if self.clock() > turn_ends:
                    break
            if self.clock() > deadline or self.is_broken:
                break
        return True

    def run(self, item: Any) -> None:
        # The next test is not known yet. So the fixtures of this one's class and file stay until
        # it is, in case it shares them.
        try:
            item.session._setupstate.teardown_exact(item)
            upcoming = item.parent
        except TypeError:  # before pytest 7
            upcoming = None
        # The report has the short style. Making a long one first would parse each file twice.
        style = item.config.option.tbstyle
        if style == "auto" and isinstance(item, pytest.Function):
            item.config.option.tbstyle = "short"
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=upcoming)
        item.config.option.tbstyle = style
