from samerun.sources.folder import visible_files
from support.project import GREETERS

FILES = ["a.py", "secrets.json", "t/local.py", "t/keep.log", "t/other.log", "build/x", "t/build"]


def test_gitignore_counts_without_a_repository_as_it_does_in_one(project):
    for path in FILES:
        project.write(path, "")
    project.write(".gitignore", "\ufeffsecrets.json\r\n*.log\r\nbuild/\r\n")
    project.write("t/.gitignore", "/local.py\n!keep.log\n")
    outside = sorted(visible_files(project.folder, ["."]))
    project.git("init")
    inside = sorted(path for path in visible_files(project.folder, ["."]) if ".git" not in path)
    assert outside == inside == ["a.py", "t/build", "t/keep.log"]


def test_an_untracked_virtualenv_or_editor_lock_is_no_part_of_a_project(project):
    project.git("init")
    for path in ("a.py", "env/pyvenv.cfg", "env/bin/python", "envy.py"):
        project.write(path, "")
    (project.folder / ".#a.py").symlink_to("someone@somewhere")
    assert sorted(visible_files(project.folder, ["."])) == ["a.py", "envy.py"]


def test_an_ignored_patch_is_refused(project):
    project.git("init")
    project.write(".gitignore", "*.diff")
    project.write("private.diff", "--- /dev/null\n+++ b/x\n@@ -0,0 +1 @@\n+x\n")
    mutant = '[snapshots.m]\nbase = "new"\npatch = "private.diff"'
    project.plan(GREETERS, mutant, '[checks.c]\ncommand = ["true"]')
    assert "Git ignores the patch private.diff" in project.samerun("lock", status=2).err
