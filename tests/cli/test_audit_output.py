"""What `samerun audit` prints and writes for given findings. tests/audit has real audits."""

import json
import shlex
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from typer.testing import CliRunner

from samerun import api
from samerun.api import Audit, Difference, FileAudit, PackageAudit
from samerun.cli import make_app
from samerun.reporting import markdown

HOSTILE = "\x1b[2J\u202e<img src=x>[a](http://b)`|`@you\r\n::error::##[x]\n```\n# *c*"
GOOD = FileAudit(file="a-1-py3-none-any.whl", result="identical", environment="Python 3.12")


def changed(path="a/__init__.py", added=("payload()",), **fields):
    diff = "".join(["--- source\n+++ published\n@@ @@\n", *(f"+{line}\n" for line in added)])
    return Difference(path=path, kind="changed", result="differs", diff=diff, **fields)


def differing(*differences, name="bad", **fields):
    wheel = FileAudit(file="b.whl", result="differs", differences=list(differences), **fields)
    return PackageAudit(name, "2", [wheel])


@pytest.fixture
def command(monkeypatch):
    """Run the command as if the audit had found these packages."""

    def run(*packages, arguments=(), **fields):
        found = Audit(packages, **fields)
        monkeypatch.setitem(vars(api), "audit", lambda *_, **__: found)
        return CliRunner().invoke(make_app(["audit"]), ["audit", "a==1", *arguments])

    return run


def test_one_good_package_shows_its_files_and_its_bundle(command):
    package = PackageAudit("a", "1", [GOOD])
    done = command(package, bundle=Path("a.zip"), check_command="samerun rerun a.zip")
    assert done.exit_code == 0
    assert ["a", "1", "identical", "1", "wheel"] in map(str.split, done.stdout.splitlines())
    assert "Rebuilt with Python 3.12." in done.stdout
    assert "The sdist itself was not checked" in done.stdout
    assert "attack" not in done.stdout
    assert done.stdout.endswith("samerun rerun a.zip\n")


def test_the_suggested_command_quotes_the_address(command):
    address = "https://example.org/$(touch x);'y"
    done = command(PackageAudit("a", "1", [GOOD], repository=address))
    assert shlex.split(done.stdout.splitlines()[-1])[2:] == ["a==1", "--git", address]


def test_a_checked_sdist_names_its_commit(command):
    sdist = FileAudit(file="a-1.tar.gz", result="same-contents")
    done = command(PackageAudit("a", "1", [GOOD], sdist, commit="c" * 40, rev="v1"))
    assert f"v1, commit {'c' * 40}" in done.stdout
    assert "not checked" not in done.stdout


def test_a_difference_is_shown_and_outranks_the_unknown(command):
    unknown = PackageAudit("odd", "", reason="it comes from Git")
    done = command(differing(changed(runs="at import")), unknown, PackageAudit("a", "1", [GOOD]))
    assert done.exit_code == 1
    for words in ("+payload()", "takes effect at import", "not proof of an attack", "from Git"):
        assert done.stdout.count(words) == 1
    assert GOOD.file not in done.stdout


def test_many_wheels_with_one_reason_take_one_line(command):
    wheels = [FileAudit(file=f"{n}.whl", result="unknown", reason="for Windows") for n in range(80)]
    done = command(PackageAudit("a", "1", [GOOD, *wheels]))
    assert done.exit_code == 3
    assert done.stdout.count("for Windows") == 1
    assert "80 wheels" in done.stdout


def test_long_diffs_are_capped_and_json_has_the_rest(command):
    files = [changed(f"{number}.py", map(str, range(300))) for number in range(50)]
    done = command(differing(*files), arguments=["--json"])
    assert len(done.stderr.splitlines()) < 400
    assert "--json has 241 more lines" in done.stderr
    assert "30 more files" in done.stderr
    (package,) = json.loads(done.stdout)["packages"]
    assert package["files"] == [file.path for file in files]
    assert package["archives"][0]["differences"][-1]["diff"] == files[-1].diff


def test_the_json_of_an_unknown_package(command):
    wheel = FileAudit(file="b.whl", result="unknown", reason="it does not build")
    done = command(PackageAudit("a", "1", [GOOD, wheel]), arguments=["--json"])
    document = json.loads(done.stdout)
    assert (done.exit_code, document["format"], document["bundle"]) == (3, 1, None)
    wanted = {"name": "a", "version": "1", "result": "unknown", "files": [], "reason": wheel.reason}
    assert wanted.items() <= document["packages"][0].items()


@pytest.mark.parametrize("path", ["a/__init__\u200b.py", "a/__init__.py\n", "\xa0a/__init__.py"])
def test_a_path_cannot_pass_for_another(command, path):
    assert command(differing(changed(path))).stdout.count(ascii(path)[1:-1]) == 2


def test_a_file_with_the_name_of_its_archive_is_shown(command):
    assert "+payload()" in command(differing(changed("b.whl"))).stdout


def hostile_packages():
    difference = changed(HOSTILE, [HOSTILE], note=HOSTILE)
    return [
        differing(difference, environment=HOSTILE, notes=[HOSTILE]),
        PackageAudit("b", "1", reason=HOSTILE),
        PackageAudit("c", "1", [FileAudit(file=HOSTILE, result="unknown", reason=HOSTILE)]),
        PackageAudit("d", "1", [GOOD], repository=HOSTILE),
    ]


@pytest.mark.parametrize("package", hostile_packages(), ids=lambda package: package.name)
def test_a_strangers_text_steers_no_terminal_or_ci(command, package):
    shown = command(package).stdout
    assert r"\x1b[2J\u202e" in shown
    for line in shown.split("\n"):
        assert line.isprintable()
        assert "##[" not in line
        assert not line.lstrip().startswith("::")


@pytest.mark.parametrize("package", hostile_packages(), ids=lambda package: package.name)
def test_a_strangers_text_stays_text_in_markdown(package):
    audit = Audit([package], advice=["/home/me"], check_command="samerun rerun a.zip")
    text = "\n\n".join(audit.paragraphs()).replace("\\@<!-- -->you", "")  # no mention on GitHub
    assert "\\@you" not in text
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    inner = {child.type for token in tokens for child in token.children or ()}
    assert inner <= {"text", "code_inline", "strong_open", "strong_close"}
    assert not {token.type for token in tokens} & {"heading_open", "html_block", "code_block"}
    assert sum(token.type == "td_open" for token in tokens) == 4
    assert tokens[-1].content == "samerun rerun a.zip\n"
    assert "/home/me" not in text


def test_markdown_has_the_diff_as_code():
    text = markdown.summary(Audit([differing(changed())]).paragraphs())
    (block,) = [token for token in MarkdownIt().parse(text) if token.type == "fence"]
    assert (block.info, block.content) == ("diff", "@@ @@\n+payload()\n")
    assert "not proof of an attack" in text
