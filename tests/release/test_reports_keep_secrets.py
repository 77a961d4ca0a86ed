"""Markdown summaries and JUnit reports hold no more than a bundle may."""

from xml.etree import ElementTree

import pytest

from support.small_projects import HERE, WITH_PYTEST, bundle_of, commit

pytestmark = pytest.mark.container

TESTS = '[checks.tests]\npytest = ["test_it.py"]\n'
KEY = "blue-horse-" + "7Qx"


def route(provider):
    return (
        f'routes.main = {{ role = "main", url = "{provider.url}", model = "a", key_env = "KEY" }}'
    )


@pytest.mark.parametrize("command", ["run", "against"])
def test_a_summary_quotes_nothing_of_a_decrypted_file(project, command):
    commit(project, {"test_it.py": "def test_it(): assert 0", ".gitignore": "dist"})
    project.plan(
        'publish = "test_*"', WITH_PYTEST, HERE, TESTS, 'expect = [{ tests = "*::test_it" }]'
    )
    project.samerun("release")
    project.write("test_it.py", "def test_it(): assert 0\ndef test_more(): assert not 'hunter2'")
    words = ["run"] if command == "run" else ["rerun", bundle_of(project), "--against", "."]
    project.samerun(*words, "--markdown", "a.md", status=1)
    project.write(".gitattributes", "test_it.py filter=crypt")
    project.git("-c", "filter.crypt.clean=base64", "add", "test_it.py")
    project.samerun(*words, "--markdown", "b.md", status=1)
    plain, guarded = ((project.folder / name).read_text() for name in ("a.md", "b.md"))
    assert "test_more" in plain
    assert "test_more" not in guarded and "hunter2" not in guarded and "left out" in guarded


def test_a_routes_key_is_in_no_report(project, provider):
    project.environment["KEY"] = KEY
    commit(project, {"test_it.py": "def test_it(): assert 0", ".gitignore": "dist"})
    project.plan(WITH_PYTEST, HERE, TESTS, 'expect = [{ tests = "*::test_it" }]', route(provider))
    project.samerun("release", "--allow-routes")
    test = f"@pytest.mark.parametrize('key', ['{KEY}'])\ndef test_key(key): assert not key"
    project.write("test_it.py", f"import pytest\ndef test_it(): assert 0\n{test}")

    project.samerun("run", "--allow-routes", "--junit", "a.xml", status=1)
    report = (project.folder / "a.xml").read_text()
    names = [case.get("name") for case in ElementTree.fromstring(report).iter("testcase")]
    assert KEY not in report and names == ["test_it.py::test_it", "test_it.py::test_key[test 2]"]

    live = ["--route", f"main={provider.url}", "--route-key", "main=KEY", "--markdown", "a.md"]
    project.samerun("rerun", bundle_of(project), "--against", ".", *live, status=1)
    summary = (project.folder / "a.md").read_text()
    assert KEY not in summary and "holds the API key" in summary
