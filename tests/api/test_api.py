"""The API as a program uses it."""

import inspect
import pkgutil
import re
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import pytest

import samerun
from samerun import api
from samerun.errors import Refused, SamerunError
from support.project import GREETERS
from support.simulator import HINT, Simulator, write_folder

MANUAL = (Path(__file__).parents[2] / "docs/reference/api.md").read_text()


@pytest.fixture(autouse=True)
def it_prints_nothing(capfd):
    yield
    assert capfd.readouterr() == ("", "")


@pytest.fixture
def here(greeters, monkeypatch):
    """This process, as a program in a project's folder."""
    greeters.plan(GREETERS, '[checks.greets]\ncommand = ["greet"]')
    monkeypatch.chdir(greeters.folder)
    for name, value in greeters.environment.items():
        monkeypatch.setenv(name, value)
    return greeters


def test_verify_gives_the_results_of_an_authentic_bundle(honest_zip, key):
    verified = api.verify(str(honest_zip), str(key.public_path))
    assert (verified.as_expected, verified.exit_status) == (True, 0)
    assert verified.signer.fingerprint == key.public.fingerprint
    assert {cell.tests[HINT] for cell in verified.cells} == {"failed", "passed"}


def test_verify_raises_only_for_a_bundle_that_is_not_authentic(honest, keys, tmp_path):
    surprising = Simulator(tests={"baseline": {HINT: "passed"}}).release(keys[0], tmp_path / "x")
    assert api.verify(surprising, [keys[0].public_path]).exit_status == 1
    with pytest.raises(Refused):
        api.verify(surprising, [keys[1].public_path])
    changed = write_folder(honest | {"report.html": b""}, tmp_path / "changed")
    with pytest.raises(Refused, match=r"report\.html"):
        api.verify(changed, keys[0].public_path)


def test_compare_counts_keys_and_sets_untrusted_bundles_aside(keys, tmp_path):
    bundles = [Simulator().release(key, tmp_path / f"{n}.zip") for n, key in enumerate(keys)]
    trusted = [key.public_path for key in keys[:2]]
    comparison = api.compare(bundles, trusted)
    assert (comparison.result, comparison.keys, [*comparison.refused]) == ("same", 2, bundles[2:])
    assert api.compare(bundles, trusted, threshold=3).result == "unknown"
    with pytest.raises(SamerunError, match="two bundles"):
        api.compare(bundles[0], trusted)


def test_why_gives_a_tree_for_each_cell_that_ran_the_test(honest_zip, key):
    explanation = api.why(honest_zip, "test_hint", key.public_path)
    cells = api.verify(honest_zip, key.public_path).cells
    assert [step.name for step in explanation.cells] == [str(each.cell) for each in cells]
    with pytest.raises(SamerunError, match="No test"):
        api.why(honest_zip, "no such test", key.public_path)


@pytest.mark.container
def test_every_step_from_a_plan_to_a_rerun(here):
    assert all(path.is_file() for path in api.lock())
    assert [image.python for image in api.build()] == ["3.11"]
    assert all(check.holds for report in api.verify_sources() for check in report.checks)
    assert [result.status for result in api.run().cells] == ["as-expected"] * 2
    released = api.release()
    rerun = api.rerun(released.bundle, released.public_key)
    assert (rerun.comparison.result, rerun.comparison.exit_status) == ("same", 0)
    original = api.verify(released.bundle, released.public_key)
    assert api.verify(rerun.bundle, rerun.public_key).rerun_of == original.sums_digest


@pytest.mark.container
def test_the_variable_chooses_the_runtime_as_for_the_commands(here, monkeypatch):
    fresh = api.ReusePolicy(fresh=True)
    assert api.run(reuse=fresh).cells[0].record.runtime.startswith("bubblewrap")
    monkeypatch.setenv("SAMERUN_RUNTIME", "lxc")
    with pytest.raises(SamerunError, match="no runtime 'lxc'"):
        api.run(reuse=fresh)


@pytest.mark.container
def test_a_single_string_is_a_list_of_one(here):
    (result,) = api.run(selection=api.Selection(python="3.11", snapshots="new")).cells
    assert str(result.cell) == "greets/new/3.11-linux-64"
    here.write("other/tiny.py", "")
    assert api.init("other/samerun.toml", python="3.12").python == ["3.12"]


def test_no_jobs_are_refused():
    with pytest.raises(SamerunError, match="nothing would run"):
        api.Options(jobs=0)


@pytest.mark.container
def test_a_rerun_that_differs_says_so_in_its_comparison(here):
    noise = '["python", "-c", "import os; open(\'/out/n\', \'wb\').write(os.urandom(9))"]'
    here.plan(GREETERS, f'[checks.noise]\ncommand = {noise}\noutputs = ["n"]')
    released = api.release()
    rerun = api.rerun(released.bundle, released.public_key)
    assert (rerun.exit_status, rerun.comparison.exit_status) == (0, 1)


@pytest.mark.container
def test_the_manuals_examples_run(here):
    here.plan(GREETERS.replace("3.11", "3.12"), '[checks.greets]\ncommand = ["greet"]')
    here.samerun("lock")
    examples = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
    said = [subprocess.check_output([sys.executable, "-c", each], text=True) for each in examples]
    assert "greets/new/3.12-linux-64 as-expected" in said[0]
    assert "greets/new/3.12-linux-64 same" in said[1]


@pytest.mark.parametrize("name", api.__all__)
def test_every_name_is_in_the_manual(name):
    assert re.search(rf"`{name}[`(]", MANUAL)
    if inspect.isfunction(function := getattr(api, name)):
        assert function.__doc__


@pytest.mark.slow
def test_every_public_class_says_what_it_is():
    names = (each.name for each in pkgutil.walk_packages(samerun.__path__, "samerun."))
    scripts = r"harness\.|__main__|mount_layers"
    modules = [import_module(name) for name in names if not re.search(scripts, name)]
    silent = [
        f"{module.__name__}.{name}"
        for module in modules
        for name, value in vars(module).items()
        if inspect.isclass(value) and value.__module__ == module.__name__ and name[0] != "_"
        # Dataclasses and named tuples are given their signature as a docstring.
        if (vars(value).get("__doc__") or f"{name}(").startswith(f"{name}(")
    ]
    assert silent == []


def test_verifying_loads_no_container_code(honest_zip, key):
    program = (
        "import sys; from samerun import api; api.verify(*sys.argv[1:]); "
        "print(sorted({'docker', 'rattler', 'rich', 'unearth'} & {*sys.modules}))"
    )
    command = [sys.executable, "-c", program, honest_zip, key.public_path]
    assert subprocess.check_output(command, text=True) == "[]\n"
