"""`bisect SCRIPT --git`. `git bisect run` is the oracle."""

import subprocess
import sys

import pytest

from support.shelf import BAD, GOOD, SCRIPT, culprits, unique
from support.small_projects import commit, pyproject

BUILD = pyproject("srshop", ["flit_core"], "flit_core.buildapi")


@pytest.fixture
def upstream(make_project, tmp_path, project):
    """A repository in which a merged branch breaks the price, and a later commit mends it."""
    repository = make_project(tmp_path / "upstream")
    commit(repository, {"pyproject.toml": BUILD, "README.md": "", "srshop.py": GOOD}, tag="v1.0")
    repository.git("switch", "-c", "side")
    commit(repository, {"a.txt": "1"})
    repository.broke = commit(repository, {"srshop.py": BAD})
    commit(repository, {"a.txt": "2"})
    repository.git("switch", "main")
    commit(repository, {"b.txt": "1"}, tag="v1.1")
    repository.git("merge", "side", "--message", "Merge")
    commit(repository, {"b.txt": "2"}, tag="v2.0")
    repository.unbuildable = commit(repository, {"pyproject.toml": BUILD.replace("README", "GONE")})
    repository.last_bad = commit(repository, {"pyproject.toml": BUILD})
    repository.fixed = commit(repository, {"srshop.py": GOOD})
    project.write("repro.py", unique(SCRIPT))
    return repository


def bisect(project, *ends, status=0):
    words = ["bisect", "repro.py", "--git", "../upstream", "--python", "3.11", "--json", *ends]
    return project.samerun(*words, status=status)


@pytest.mark.container
@pytest.mark.long
def test_the_commit_behind_a_merge_is_the_one_that_git_finds(project, upstream, make_project):
    done = bisect(project, "--good", "1.1", "--bad", "2.0")
    ((name, good, bad),) = culprits(done)
    upstream.git("bisect", "start", "v2.0", "v1.1")
    test = [sys.executable, "-B", "-c", SCRIPT]
    subprocess.run(["git", "bisect", "run", *test], cwd=upstream.folder, capture_output=True)
    assert bad == upstream.git("rev-parse", "refs/bisect/bad").strip() == upstream.broke
    assert (name, good) == ("srshop", upstream.git("rev-parse", f"{bad}^").strip())
    clones = ["--git", "good=../upstream", "--git", "bad=../upstream"]
    project.samerun("rerun", done.json["bundle"], *clones)
    assert (
        "--git bad=URL"
        in project.samerun("unpack", done.json["bundle"], "x", *clones[:2], status=2).err
    )
    project.samerun("unpack", done.json["bundle"], "x", *clones)
    assert str(upstream.folder) in (project.folder / "x/samerun.toml").read_text().replace(
        "project/../", ""
    )
    project.samerun("run", "--plan", "x/samerun.toml")


@pytest.mark.container
def test_a_fix_is_found_past_a_commit_that_does_not_build(project, upstream):
    done = bisect(project, "--good", "main", "--bad", "v2.0", "--jobs", "3")
    assert culprits(done) == [("srshop", upstream.fixed, upstream.last_bad)]
    assert done.json["skipped"] == [upstream.unbuildable] and "fixed it" in done.json["finding"]


@pytest.mark.container
def test_a_project_in_a_subfolder(project, make_project, tmp_path):
    repository = make_project(tmp_path / "upstream")
    files = {"pyproject.toml": BUILD, "README.md": "", "srshop.py": GOOD}
    commit(repository, {f"python/{path}": text for path, text in files.items()}, tag="v1")
    broke = commit(repository, {"python/srshop.py": BAD})
    project.write("repro.py", unique(SCRIPT))
    assert "--project: python." in bisect(project, "--good", "v1", status=1).json["notes"][0]
    done = bisect(project, "--good", "v1", "--project", "python/")
    assert culprits(done)[0][::2] == ("srshop", broke) and done.json["bundle"]
    assert "not a folder inside" in bisect(project, "--good", "v1", "--project", "..", status=2).err


@pytest.mark.container
def test_a_build_that_lacks_a_program_says_how_to_add_it(project, make_project, tmp_path):
    repository = make_project(tmp_path / "upstream")
    settings = '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]'
    backend = "import subprocess\ndef build_wheel(*a, **k): subprocess.run(['cargo'])"
    commit(repository, {"pyproject.toml": settings, "own.py": backend})
    commit(repository)
    project.write("repro.py", unique(SCRIPT))
    assert "add --build-program rust" in bisect(project, "--good", "HEAD~1", status=2).err


@pytest.mark.slow
def test_bad_ends_are_explained(project, upstream):
    assert "no tag, branch or commit '9'" in bisect(project, "--good", "9", status=2).err
    assert "are both" in bisect(project, "--good", "main", status=2).err
    assert "needs --good" in bisect(project, status=2).err
    secret = ["bisect", "repro.py", "--git", "https://me:pw@127.0.0.1:9/x", "--good", "a"]
    assert "would publish it" in project.samerun(*secret, status=2).err
