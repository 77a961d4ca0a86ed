"""On Windows, no path in a plan or a bundle leads out of its folder. Windows is wine."""

import json
import re

import pytest

from hosts.windows_git import windows_git
from hosts.windows_project import WindowsProject
from hosts.wine import windows
from samerun.project.plan import UNPACKED_MARK
from support.simulator import Simulator
from support.small_projects import commit

ASTRAY = ["..\\outside", "C:/outside", "C:outside", "\\\\localhost\\share", "file:stream"]
# It reads a project's files as `run` does, and prints each error and each look outside the folder.
READER = """
import json, nt, ntpath, os, sys, tempfile
from pathlib import Path
from samerun.errors import SamerunError
from samerun.init.write import write_plan
from samerun.project.files import ProjectFiles, read_patches
from samerun.project.plan import Project

def watched(look):
    def watching(path=".", *rest, **options):
        if any(word in str(path) for word in ("outside", "localhost", ":stream")):
            looks.append(str(path))
        return look(path, *rest, **options)
    return watching

for name in ("stat", "lstat", "listdir", "scandir"):
    setattr(os, name, watched(getattr(os, name)))
ntpath._getfinalpathname = watched(nt._getfinalpathname)
opening = watched(str)
sys.addaudithook(lambda event, details: event == "open" and opening(details[0]))
os.path.isdir, os.path.isfile = watched(os.path.isdir), watched(os.path.isfile)

for folder in sys.argv[1:]:
    looks, problem = [], None
    try:
        if not Path(folder, "samerun.toml").exists():
            write_plan(Path(folder, "samerun.toml"))
        files = ProjectFiles(Project(Path(folder, "samerun.toml")), Path(tempfile.mkdtemp(dir=".")))
        read_patches(files.project)
        references = files.references(next(iter(files.project.plan.snapshots)))
        for name, place in references.asked(None).places:
            references.member(name, place)
        files.check_tree(next(iter(files.project.plan.checks)))
    except SamerunError as error:
        problem = error.problem
    print(json.dumps({"problem": problem, "looks": looks}))
"""
PLAN = """
name = "demo"
python = "3.11"
[snapshots.here]
path = "."
{here}
[checks.any]
command = ["true"]
{check}
"""

pytestmark = [
    pytest.mark.long,
    pytest.mark.needs("micromamba", "uv", "apt-get", "make"),
    pytest.mark.xdist_group("wine"),
]


@pytest.fixture
def user(tmp_path):
    variables = {"SAMERUN_CACHE": tmp_path / "cache"}
    return WindowsProject(tmp_path / "user", windows(), variables, [windows_git()])


def read(user, projects):
    """What reading each project came to. They are marked as unpacked from a bundle."""
    for number, files in enumerate(projects):
        for name, text in (files | {UNPACKED_MARK: ""}).items():
            user.write(f"{number}/{name}", text)
    done = user.samerun(*range(len(projects)), program=["-c", READER])
    return [json.loads(line) for line in done.out.splitlines()]


def test_a_plans_paths_are_refused_unseen(user):
    plans = []
    for path in map(json.dumps, ASTRAY):
        plans.append(PLAN.format(here="", check=f"inputs = {path}"))
        for lines in ("project = ", "members = ", '[snapshots.b]\nbase = "here"\npatch = '):
            plans.append(PLAN.format(here=lines + path, check=""))
    found = read(user, [{"samerun.toml": plan} for plan in plans])
    for plan, outcome in zip(plans, found, strict=True):
        assert re.search("not a path inside its folder|network share", outcome["problem"]), plan
        assert outcome["looks"] == []


def test_a_network_share_in_a_projects_settings_is_not_looked_at(user):
    start = '[project]\nname = "demo"\ndependencies = ["part"]\n'
    settings = [
        '[tool.uv.sources]\npart = { path = "//localhost/share/part" }',
        "[tool.uv.sources]\npart = { workspace = true }\n"
        '[tool.uv.workspace]\nmembers = ["//localhost/share/*"]',
    ]
    plan = PLAN.format(here="", check="")
    projects = [{"samerun.toml": plan, "pyproject.toml": start + lines} for lines in settings]
    by_path, by_workspace = read(user, projects)
    assert "from outside its folder" in by_path["problem"]
    assert "has no such member" in by_workspace["problem"]
    assert by_path["looks"] == by_workspace["looks"] == []


def test_no_requirements_and_no_snapshot_come_from_a_network_share(user):
    projects = []
    for share in ("//localhost/share/a", "\\\\localhost\\share\\a"):
        for key in ("pins", "requirement_files"):
            projects.append({"samerun.toml": PLAN.format(here=f"{key} = '{share}'", check="")})
        plan = PLAN.format(here="", check="").replace('"."', f"'{share}'")
        projects.append({"samerun.toml": plan})
    for key in ("pins", "requirement_files"):
        plan = PLAN.format(here=f'{key} = "a.txt"', check="")
        projects.append({"samerun.toml": plan, "a.txt": "-r //localhost/share/a\n"})
    for project, outcome in zip(projects, read(user, projects), strict=True):
        assert outcome["looks"] == [], project
        assert "network share" in outcome["problem"], project


def test_init_looks_at_no_network_share(user):
    settings = [
        "deps = -r SHARE\ncommands = pytest",
        "deps = -c SHARE\ncommands = pytest",
        "deps = SHARE\ncommands = pytest",
        "deps = -e SHARE\ncommands = pytest",
        "constraints = SHARE\ncommands = pytest",
        "set_env = file|SHARE\ncommands = pytest",
        "change_dir = SHARE\ncommands = pytest",
        "commands = python SHARE/run.py",
        "commands = pytest\n[testenv:docs]\ndeps = sphinx\ncommands = sphinx-build 'SHARE' out",
        "deps = mkdocs\nchange_dir = SHARE\ncommands = mkdocs build",
    ]
    package = {"pyproject.toml": "[project]\nname = 'demo'\nversion = '1'", "test_a.py": ""}
    projects = []
    for share in ("//localhost/share/a", "\\\\localhost\\share\\a"):
        for lines in settings:
            tox = f"[tox]\nenv_list = py311,docs\n[testenv]\n{lines.replace('SHARE', share)}\n"
            projects.append(package | {"tox.ini": tox})
        django = f"import os\nos.environ.setdefault('DJANGO_SETTINGS_MODULE', {share!r})\n"
        projects.append({"manage.py": django, "requirements.txt": "django\n", "tests.py": ""})
    user.git("init", "--quiet")
    looks = {}
    for project, outcome in zip(projects, read(user, projects), strict=True):
        if outcome["looks"]:
            looks[project.get("tox.ini")] = outcome["looks"][0]
    assert looks == {}


def test_a_bundle_with_windows_own_names_is_read_but_not_unpacked(user, key, keys, tmp_path):
    names = ["aux.py", "a./b", "C:x", "x:stream"]
    inputs = dict.fromkeys(["test_hints.py", *names], b"")
    simulated, trust = Simulator(inputs=inputs), ["--trust", key.public_path]
    bundle = simulated.release(key, tmp_path / "names.zip")
    again = simulated.rerun(keys[1], tmp_path / "again.zip")
    user.samerun("verify", bundle, *trust)
    user.samerun("compare", bundle, again, *trust, "--trust", keys[1].public_path)
    said = user.samerun("unpack", bundle, "x", *trust, status=2).err
    assert all(f"  {name}: " in said for name in names) and not list(user.folder.iterdir())


def test_a_link_is_unpacked_as_a_file_wherever_windows_would_take_it_to_lead(user, key, tmp_path):
    links = {f"link{number}": target for number, target in enumerate(ASTRAY)}
    bundle = Simulator(inputs={"test_hints.py": b"", **links}).release(key, tmp_path / "links.zip")
    user.samerun("unpack", bundle, ".", "--trust", key.public_path)
    assert {name: (user.folder / name).read_text() for name in links} == links
    assert user.git("ls-files", "--stage", *links).count("120000 ") == len(links)


def test_the_short_name_of_gits_folder_is_recognised(user):
    user.write(".git/config", "")
    user.write("own~1/a", "")
    ask = """if True:
        import win32api; from pathlib import Path; from samerun.host.names import has_short_name
        for folder in (win32api.GetShortPathName(".git"), "own~1", "OWN~1", "new~1"):
            print(has_short_name(Path.cwd(), f"{folder}/hooks/pre-commit"))"""
    assert user.samerun(program=["-c", ask]).out.split() == ["True", "False", "False", "False"]


def test_the_file_that_takes_the_output_is_found(user):
    find = "from samerun.host.logs import open_logs; print(*(log.name for log in open_logs()))"
    # Wine knows the name only of a file that a Windows program has opened.
    start = "import subprocess as s, sys; s.run(sys.argv[1:], stdout=open('out.txt', 'wb'))"
    user.samerun(user.machine.python_folder / "python.exe", "-c", find, program=["-c", start])
    assert (user.folder / "out.txt").read_text() == "out.txt\n"


def test_a_shallow_clone_is_read_by_its_url(user, make_project, tmp_path):
    origin = make_project(tmp_path / "origin")
    commit(origin, {"a": "1\n"})
    commit(origin, {"a": "2\n"})
    origin.git("clone", "--depth=1", origin.folder.as_uri(), tmp_path / "Zoë s")
    show = """if True:
        import sys; from pathlib import Path; from samerun.sources.git import clone, read_commit
        repository = clone(Path(sys.argv[1]).as_uri(), Path.cwd(), Path.cwd())
        print(read_commit(repository, "HEAD", (), "It", Path.cwd())["a"].read())"""
    assert user.samerun(tmp_path / "Zoë s", program=["-c", show]).out.strip() == "b'2\\n'"
