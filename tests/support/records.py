"""Identities and records written by hand, for the pure decisions."""

import itertools
from datetime import UTC, datetime, timedelta

from samerun.core.formats.routes import Behaviour, PlannedRoute, Request, Routing, Traffic
from samerun.core.formats.verdict import Identity, Limits, RunRecord, SourceIdentity
from samerun.run.reuse import Earlier, decide

STARTED = datetime(2026, 6, 1, 12, tzinfo=UTC)
ONE, OTHER = "sha256:" + "1" * 64, "sha256:" + "2" * 64
_ROUTES = {"entry": ("entry", "a"), "primary": ("main", "a"), "backup": ("main", "b")}
_ROUTES |= {"child": ("child", "c"), "spare": ("child", "d")}
_ids = itertools.count()


def changed(model, /, **fields):
    return model.model_copy(update=fields)


def routing(**changes):
    routes = {
        name: PlannedRoute(
            role=role,
            fallback=name in ("backup", "spare"),
            url="https://models.example.org/v1",
            model=model,
            version=f"{model}-001",
            max_output_tokens=64,
        )
        for name, (role, model) in _ROUTES.items()
    }
    return Routing(routes={n: changed(each, **changes.get(n, {})) for n, each in routes.items()})


def request(route="primary", outcome="completed", limit=64, **fields):
    role, model = _ROUTES[route]
    made = Request(
        id=str(next(_ids)),
        route=route,
        role=role,
        provider="models.example.org",
        model=model,
        protocol="openai-chat",
        behaviour=Behaviour(tools=[], max_output_tokens=limit, parameters={}),
        outcome=outcome,
        answered_by=[f"{model}-001"] * (outcome == "completed"),
    )
    return changed(made, **fields)


def traffic(*requests, unidentified=0, identity=ONE):
    return Traffic(
        identity=identity,
        requests=list(requests),
        unidentified=unidentified,
        source="same",
        interrupted=[],
    )


def identity(routes=None, **fields):
    made = Identity(
        check="agent",
        snapshot="new",
        python="3.11",
        platform="linux-64",
        image=ONE,
        source=SourceIdentity(tree=ONE, commit="c" * 40),
        inputs=ONE,
        kind="command",
        arguments=["true"],
        outputs=[],
        environment={},
        limits=Limits(seconds=1, memory_mib=1, disk_mib=1, log_mib=1, processes=1),
        expectations=[],
        harness=ONE,
        routing=routing(**routes or {}),
    )
    return changed(made, **fields)


def earlier(requests=None, *, routes=None, source="same", unidentified=0, **fields):
    then = identity(routes)
    requests = [request()] if requests is None else requests
    record = RunRecord(
        identity=then.digest(),
        verdict=ONE,
        started=STARTED.isoformat(),
        seconds=1.0,
        runtime="",
        kernel="",
        samerun="1",
        messages={},
        warnings=[],
        asserted=[],
        snapshot_folders=[],
        imports={},
        traffic=traffic(*requests, unidentified=unidentified, identity=then.digest()),
    )
    return Earlier(then, changed(record, **fields), source)


def decision(then, today=None, *, assume=False, after=timedelta(hours=24), samerun="1"):
    return decide(
        today or then.identity, then, samerun=samerun, now=STARTED + after, assume_unchanged=assume
    )
