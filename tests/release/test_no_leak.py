"""`release` publishes no secret by accident, and the line that it prints settles the matter."""

import re

import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from support.agents import write_agent
from support.project import GREETERS
from support.provider import Provider
from support.small_projects import (
    ANY_CHECK,
    HEAD,
    HERE,
    bundle_of,
    commit,
    contents,
    public_key,
    pyproject,
    rerun,
)
from support.tokens import made_up_tokens

URL = "postgres://app:hunter2@db/x"
LIBRARY = {
    "pyproject.toml": pyproject("demo", ["flit_core"], "flit_core.buildapi"),
    "README.md": "",
    "demo/__init__.py": "",
}


def new_key():
    made = ed25519.Ed25519PrivateKey.generate()
    return made.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def refusal(project, *arguments):
    said = project.samerun("release", *arguments, status=2).text
    assert not (project.folder / "dist").exists()
    assert "hunter2" not in said and "MC4CAQAw" not in said and "git add" not in said
    return said


def line(said, key):
    return re.search(rf"^  ({key} = .*)$", said, re.MULTILINE)[1] + "\n"


@pytest.mark.container
def test_tracked_secrets_of_a_snapshot_and_their_copies(project):
    key = new_key()
    check = '[checks.c]\ncommand = ["cat", "demo/tést [1].pem"]\n'
    project.plan(HEAD, HERE, check)
    secrets = {".env": "API_KEY=hunter2", "demo/tést [1].pem": key, "README.md": f"\n{URL}"}
    commit(project, LIBRARY | secrets)
    said = refusal(project)
    assert not (project.folder / ".samerun").exists(), "no cell has run"
    assert ".env: it holds credentials" in said and "[snapshots.here]" in said
    assert "README.md: it holds a password in a URL, in line 2" in said

    project.plan(HEAD, HERE + 'exclude = [".env"]', check)
    project.plan(line(refusal(project), "publish") + HEAD, HERE + 'exclude = [".env"]', check)
    project.samerun("release")
    files = contents(bundle_of(project))
    assert not any(b"API_KEY" in content for content in files.values())
    assert key.encode() in files["cells/c/here/3.11-linux-64/log.txt"]
    rerun(project, project)


@pytest.mark.slow
def test_publish_frees_only_the_file_that_it_names(project):
    comments = f"# postgres://app:${{PASSWORD}}@db\n# {URL}"
    project.plan(comments, 'publish = ".env"\n' + HEAD, 'snapshots.s.path = "sub"', ANY_CHECK)
    project.write("sub/linked", "machine h login me password hunter2")
    (project.folder / "sub/.netrc").symlink_to("linked")
    commit(project, {".env": "A=1", "sub/.env": "A=hunter2"})
    said = refusal(project)
    assert line(said, "publish") == 'publish = [".env", "samerun.toml", "sub/.env", "sub/linked"]\n'
    assert "samerun.toml: it holds a password in a URL, in line 2" in said


@pytest.mark.container
def test_a_secret_that_only_the_build_makes(project):
    backend = f"""
        from flit_core.buildapi import *
        from flit_core import buildapi
        def build_wheel(*arguments):
            open("demo/settings.py", "w").write({URL[::-1]!r}[::-1])
            return buildapi.build_wheel(*arguments)
    """
    settings = pyproject("demo", ["flit_core"], "make").replace("[p", 'backend-path = ["."]\n[p')
    settings += '\n[tool.flit.sdist]\ninclude = ["make.py"]'
    project.plan(HEAD, HERE, ANY_CHECK)
    commit(project, LIBRARY | {"make.py": backend, "pyproject.toml": settings})
    said = refusal(project)
    assert ".whl (demo/settings.py): it holds a password" in said
    assert not (project.folder / ".samerun").exists()
    project.plan(line(said, "publish") + HEAD, HERE, ANY_CHECK)
    project.samerun("release")


@pytest.mark.container
def test_untracked_inputs_in_a_checkout(greeters):
    check = '[checks.c]\ninputs = ["data"]\ncommand = ["true"]\n'
    greeters.plan('publish = ["data"]\n' + GREETERS, check)
    commit(greeters, {"data/a.txt": ""})
    greeters.write("data/notes.txt", "")
    greeters.write("data/deploy", new_key())
    said = refusal(greeters)
    assert "data/notes.txt: Git does not track it\n" in said and "publish =" not in said
    assert "data/deploy: Git does not track it, and it holds a private key" in said
    greeters.plan(GREETERS, check + line(said, "exclude"))
    greeters.samerun("release")
    files = contents(bundle_of(greeters, "greetings"))
    assert [path for path in files if path.startswith("inputs/")] == ["inputs/data/a.txt"]


@pytest.mark.container
def test_outside_git_publish_frees_a_key_but_never_the_signing_key(greeters):
    greeters.samerun("keygen", "data/mine")
    check = '[checks.c]\ninputs = ["data"]\ncommand = ["true"]\n'
    greeters.plan(GREETERS, check)
    greeters.plan(line(refusal(greeters), "publish") + GREETERS, check)
    said = refusal(greeters, "--key", "data/mine")
    assert "data/mine: it holds the signing key" in said and "publish =" not in said
    greeters.samerun("release")


@pytest.mark.slow
def test_a_patch(greeters):
    patched = '[snapshots.mine]\nbase = "new"\npatch = "add.diff"\n'
    greeters.write("add.diff", "--- /dev/null\n+++ b/.env\n@@ -0,0 +1 @@\n+A=hunter2\n")
    greeters.plan(GREETERS, patched, ANY_CHECK)
    greeters.samerun("lock")
    said = refusal(greeters)
    assert "add.diff: it holds credentials" in said
    greeters.plan(line(said, "publish") + GREETERS, patched, ANY_CHECK)
    greeters.git("init")
    assert "add.diff: Git does not track it, and it holds credentials" in refusal(greeters)


@pytest.mark.container
def test_a_public_patch_needs_no_second_line_for_the_wheel(project):
    commit(project, LIBRARY | {"p.diff": "--- /dev/null\n+++ b/demo/.env\n@@ -0,0 +1 @@\n+A=1\n"})
    patched = '[snapshots.mine]\nbase = "here"\npatch = "p.diff"\n'
    project.plan('publish = "p.diff"\n' + HEAD, HERE, patched, ANY_CHECK)
    project.samerun("release")


@pytest.mark.container
def test_a_commit_is_searched_as_far_as_the_bundle_holds_it(project):
    snapshot = '[snapshots.old]\ngit = "."\nrev = "v1"\n'
    project.plan(HEAD, snapshot, ANY_CHECK)
    commit(project, {".env": "A=hunter2", "a.py": ""}, tag="v1")
    said = refusal(project, "--full")
    assert "[snapshots.old] in the plan, and run `samerun lock`" in said
    project.samerun("release")


@pytest.mark.container
def test_a_rerun_may_print_a_key_that_the_plan_publishes(project):
    # It prints the key only after the original's run, as a test that begins to fail would.
    commit(project, {"test.pem": new_key()}, tag="v1")
    check = '[checks.c]\ncommand = ["bash", "-c", "(( $(nproc) > 1 )) || cat test.pem"]'
    project.plan('publish = "test.pem"\n' + HEAD, '[snapshots.old]\ngit = "."\nrev = "v1"', check)
    project.samerun("release")
    arguments = (bundle_of(project), "--trust", public_key(project), "--git", "old=.")
    done = project.samerun("rerun", *arguments, "--json", within=["taskset", "1"])
    assert "PRIVATE KEY" in project.result(done.cells["c/old/3.11"], "log.txt").read_text()


@pytest.mark.container
@pytest.mark.parametrize("name", ["log.txt", "out/made.txt"])
def test_logs_and_outputs(greeters, name):
    # The password differs in each run, and the plan itself does not show it.
    script = "s=://; echo ftp${s}me:hunter2$RANDOM@h > /tmp/url; "
    script += "cp /tmp/url /out/made.txt" if "out" in name else "cat /tmp/url; touch /out/made.txt"
    check = '[checks.c]\nsnapshots = "new"\noutputs = "made.txt"\n'
    check += f'command = ["bash", "-c", "{script}"]'
    greeters.plan(GREETERS, check)
    said = refusal(greeters)
    assert f"cells/c/new/3.11-linux-64/{name}: it holds a password in a URL" in said
    greeters.plan(line(said, "publish") + GREETERS, check)
    greeters.samerun("release")
    assert "Wrote" in rerun(greeters, greeters, name="greetings", status=None).out


@pytest.mark.container
def test_a_rerun_publishes_no_new_secret_from_a_model(greeters, provider):
    write_agent(greeters, provider.url, "primary:a")
    greeters.samerun("release", "--allow-routes")
    with Provider() as mine:
        mine.default = lambda handler: handler.reply(200, {"model": "a-001", "text": URL})
        routes = [f"--route={name}={mine.url}" for name in ("primary", "backup", "child")]
        trusted = (bundle_of(greeters, "greetings"), "--trust", public_key(greeters))
        done = greeters.samerun("rerun", *trusted, *routes, status=2)
    assert "log.txt: it holds a password in a URL" in done.err and "hunter2" not in done.err
    assert list(greeters.folder.glob("dist/*-rerun-*")) == []


@pytest.mark.container
def test_api_tokens_in_an_input_and_in_a_log(greeters):
    (_, token), (_, other), *_ = made_up_tokens(1)
    greeters.write("settings.py", f"print({token!r})\nprint({other[::-1]!r}[::-1])")
    check = '[checks.c]\ninputs = "settings.py"\ncommand = ["python", "settings.py"]\n'
    greeters.plan(GREETERS, check)
    said = refusal(greeters)
    assert "settings.py: it holds an API token from GitHub, in line 1" in said and token not in said
    greeters.plan(line(said, "publish") + GREETERS, check)
    said = refusal(greeters)
    assert "log.txt: it holds an API token from Google, in line 2" in said
    greeters.plan(line(said, "publish") + GREETERS, check)
    greeters.samerun("release")


@pytest.mark.container
def test_content_that_git_does_not_hold(project):
    check = '[checks.c]\ninputs = "local.py"\ncommand = ["true"]\n'
    here = HERE + 'exclude = ["local.py"]\n'
    project.plan('publish = ["deploy"]\n' + HEAD, here, check)
    commit(project, LIBRARY | {".gitattributes": "deploy/** filter=git-crypt", "local.py": ""})
    project.git("config", "filter.git-crypt.clean", "base64")
    commit(project, {"deploy/prod.yml": "hunter2"})
    project.git("update-index", "--skip-worktree", "local.py", "samerun.toml")
    project.write("local.py", "PASSWORD = 'hunter2'")
    project.plan('publish = ["deploy"]  # edited\n' + HEAD, here, check)
    said = refusal(project)
    lacking = "Git does not hold this content, and it"
    assert f"deploy/prod.yml: {lacking} has the filter git-crypt" in said
    for name in ("local.py", "samerun.toml"):
        assert f"{name}: {lacking} is marked skip-worktree" in said

    project.git("update-index", "--no-skip-worktree", "samerun.toml")
    project.plan('publish = ["local.py"]\n' + HEAD, HERE + 'exclude = ["deploy"]\n', check)
    project.samerun("release")
    assert not any("prod.yml" in path for path in contents(bundle_of(project)))
