import difflib

import pytest
from hypothesis import assume, given, strategies as st

from samerun.errors import SamerunError
from samerun.sources.patch import apply_patch, normalise_patch
from samerun.store.tree import Spool
from support.project import GREETERS

LINES = st.lists(
    st.sampled_from(["a\n", "b\n", "\n", "-- x\n", "++ y\n", "\u00e9\f\n"]), max_size=12
)
CHANGE = "--- a/f\n+++ b/f\n@@ -2 +2 @@\n-two\n+2\n"


@pytest.fixture(scope="module")
def apply(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("spools")

    def apply(patch, **files):
        with Spool(scratch) as spool:
            tree = {path: spool.add(text.encode()) for path, text in files.items()}
        patched = apply_patch("p.diff", normalise_patch("p.diff", patch.encode()), tree, scratch)
        return {path: file.read().decode() for path, file in patched.items()}

    return apply


@given(LINES, LINES, st.integers(0, 3))
def test_a_diff_turns_its_old_text_into_its_new_one(apply, old, new, context):
    assume(old != new)
    patch = "".join(difflib.unified_diff(old, new, "a/f", "b/f", n=context))
    assert apply(patch, f="".join(old)) == {"f": "".join(new)}


def test_a_patch_saved_on_windows_does_the_same(apply):
    assert apply("\ufeff" + CHANGE.replace("\n", "\r\n"), f="one\ntwo\n") == {"f": "one\n2\n"}


def test_a_file_keeps_its_own_line_endings(apply):
    assert apply(CHANGE, f="one\r\ntwo\r\n") == {"f": "one\r\n2\r\n"}


def test_what_git_diff_writes_is_understood(apply, project):
    before = {"gone": "x\n", "moved": "1\n2\n3\n4\n", "\u00e9 b": "no newline"}
    after = {"added": "y\n", "elsewhere": "1\n2\n3\n5\n", "\u00e9 b": "still none"}
    project.git("init")
    for path, text in before.items():
        project.write(path, text)
    project.git("add", ".")
    project.git("commit", "-m", "before")
    project.git("rm", *before)
    for path, text in after.items():
        project.write(path, text)
    project.git("add", ".")
    assert apply(project.git("diff", "--cached", "-M"), **before) == after


@pytest.mark.parametrize(
    ("patch", "text", "cause"),
    [
        (CHANGE, "zero\none\ntwo\n", "line 2 of f is not what it expects"),
        (CHANGE, "one\ntwo \n", "line 2 of f is not what it expects"),
        (CHANGE, "", "has no line 2"),
        (CHANGE.replace("/f", "/g"), "", "the base has no file g"),
        ("--- /dev/null\n+++ b/../up\n@@ -0,0 +1 @@\n+x\n", "", "not a plain path"),
        ("just words\n", "", "changes nothing"),
        (CHANGE + "+one line too many\n", "one\ntwo\n", "p.diff"),
    ],
)
def test_a_patch_that_does_not_apply_exactly_is_refused(apply, patch, text, cause):
    with pytest.raises(SamerunError, match=cause):
        apply(patch, f=text)


@pytest.mark.container
def test_a_mutant_runs_its_patched_code_and_its_lock_follows_the_patch(greeters):
    patch = (
        "--- a/greeter/__init__.py\n+++ b/greeter/__init__.py\n@@ -2 +2 @@\n"
        '-    return f"Hello {name}"\n+    return f"Bye {name}"\n'
    )
    greeters.write("rude.diff", patch)
    greeters.plan(
        GREETERS,
        """
        [snapshots.rude]
        base = "new"
        patch = "rude.diff"
        [checks.say]
        command = ["sh", "-c", "greet > /out/said"]
        outputs = ["said"]
        """,
    )
    greeters.samerun("lock")
    cells = greeters.samerun("run", "--json").cells
    said = {name: greeters.result(cell, "out/said").read_text() for name, cell in cells.items()}
    assert said == {
        "say/old/3.11": "Hello\n",
        "say/new/3.11": "Hello you\n",
        "say/rude/3.11": "Bye you\n",
    }

    greeters.write("rude.diff", patch.replace("Bye", "Go"))
    assert "rude.diff changed" in greeters.samerun("run", "--locked", status=2).err
