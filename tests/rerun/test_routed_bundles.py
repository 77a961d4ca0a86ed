"""Routed cells in signed bundles."""

import hashlib
import json
import zipfile
from types import SimpleNamespace

import pytest

from samerun.core.formats import sealing
from samerun.core.formats.cells import Cell
from samerun.core.formats.verdict import Verdict
from samerun.core.trust.agreement import CellRun, compare_runs
from samerun.core.trust.examine import examine
from samerun.core.trust.files import PinnedFiles
from samerun.errors import Refused
from samerun.verify.reader import open_bundle
from support.agents import KEY, write_agent
from support.provider import Provider, answer, fail
from support.records import changed, earlier, identity, request


@pytest.fixture(scope="module")
def released(make_greeters_project, tmp_path_factory):
    project = make_greeters_project(tmp_path_factory.mktemp("routed") / "project")
    with Provider() as provider:
        write_agent(project, provider.url, "primary:a", "primary:a", "child:c")
        quoted = fail(401, f"{KEY} is not for this model".encode())
        provider.script = [answer(tokens=(0, 2)), quoted, answer(tokens=None)]
        project.samerun("keygen", "../key")
        project.samerun("release", "--allow-routes", "--key", "../key")
        bundle = project.folder / "dist/greetings.zip"
        checked = (bundle, "--trust", project.folder / "../key.pub")
        yield SimpleNamespace(project=project, provider=provider, bundle=bundle, checked=checked)


def contents(bundle):
    with zipfile.ZipFile(bundle) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


@pytest.mark.container
def test_the_bundle_holds_the_records_and_no_key(released):
    files, cell = contents(released.bundle), "cells/agent/new/3.11-linux-64"
    requests = json.loads(files[f"{cell}/run.json"])["traffic"]["requests"]
    assert [each["id"] for each in requests] == released.provider.ids[:3]
    assert json.loads(files[f"{cell}/verdict.json"])["attribution"] == "as-planned"
    assert b"* is not for this model" in files[f"{cell}/log.txt"]
    assert not any(KEY.encode() in data for data in files.values())
    assert b"Hello there" not in files[f"{cell}/run.json"]
    assert b"--route ROUTE=URL" in files["README.md"] and b"--git" not in files["README.md"]

    released.project.samerun("verify", *released.checked)
    why = released.project.samerun("why", released.bundle, "command", *released.checked[1:])
    for text in (files["report.html"].decode(), why.out):
        assert "as-planned" in text
        assert "2 requests (1 completed, 1 failed); tokens in 0 (1 not reported), out 2" in text
        assert "1 request (1 completed); tokens in not reported, out not reported" in text


@pytest.mark.container
@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"a-001"', '"a-002"', 'attribution is "as-planned", but'),
        ('"unidentified": 0', '"unidentified": 1', 'files give "unknown"'),
    ],
)
def test_verify_recomputes_attribution_from_the_records(released, old, new, cause):
    """The signer's own word is not enough, so the files are held against each other unsigned."""
    files, path = contents(released.bundle), "cells/agent/new/3.11-linux-64/run.json"
    files[path] = files[path].replace(old.encode(), new.encode())
    sums = sealing.parse_sums(files[sealing.SUMS]) | {path: hashlib.sha256(files[path]).hexdigest()}
    with zipfile.ZipFile(edited := released.bundle.with_name("edited.zip"), "w") as archive:
        for name, data in files.items():
            archive.writestr(f"greetings/{name}", data)
    with open_bundle(edited) as opened, pytest.raises(Refused, match=cause):
        examine(PinnedFiles(opened, sums), "linux-64", is_rerun=False)


@pytest.mark.container
def test_a_rerun_uses_no_address_or_variable_from_the_bundle(released):
    project, heard = released.project, len(released.provider.log)
    unbound = project.samerun("rerun", *released.checked, status=2)
    assert "--route primary=URL" in unbound.err

    with Provider() as mine:
        routes = [f"--route={name}={mine.url}" for name in ("primary", "backup", "child")]
        done = project.samerun("rerun", *released.checked, *routes, status=3)
        assert "answers.txt" in done.out and "answered_by" not in done.out  # random bytes
        assert [each.headers.get("authorization") for each in mine.log] == [None] * 3

        mine.default = answer(version="a-002")
        keyed = ["--route-key", "primary=MINE"]
        done = project.samerun(
            "rerun", *released.checked, *routes, *keyed, env={"MINE": "k"}, status=1
        )
        assert 'answered_by "a-001" -> "a-002"' in done.out
        assert mine.log[3].headers["authorization"] == "Bearer k"
    assert len(released.provider.log) == heard


def run_of(*requests, outcome="passed", attribution="as-planned"):
    verdict = Verdict(
        identity=identity(),
        status="as-expected",
        tests={"test": outcome},
        matches={},
        outputs={},
        attribution=attribution,
    )
    return CellRun(verdict.identity, earlier(requests).record, verdict)


def hotter(route="primary"):
    made = request(route)
    return changed(made, behaviour=changed(made.behaviour, parameters={"temperature": "2"}))


@pytest.mark.parametrize(
    ("other", "result"),
    [
        (run_of(request(outcome="failed"), request(), request(), request("child")), "same"),
        (run_of(hotter(), request("child")), "incomparable"),
        (run_of(request(protocol="openai-responses"), request("child")), "incomparable"),
        (run_of(request(provider="other.example.org"), request("child")), "incomparable"),
        (run_of(request(), hotter(), request("child")), "unknown"),
        (run_of(request(), hotter("child")), "same"),
        (run_of(request(), request("child"), outcome="failed"), "different"),
        (run_of(request(), request("child"), attribution="contradicted"), "different"),
        (run_of(request(), request("child"), attribution="unknown"), "unknown"),
    ],
)
def test_compare_holds_behaviour_and_outcomes_against_each_other(other, result):
    one = run_of(request(), request("child"))
    for pair in ((one, other), (other, one)):
        cell = Cell("agent", "new", "3.11", "linux-64")
        assert compare_runs(cell, dict(enumerate(pair)), 2).result == result
