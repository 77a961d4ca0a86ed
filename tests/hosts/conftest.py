"""A project with all that hosts tend to see differently."""

import pytest

from support.small_projects import commit, pyproject

SCM = """
    dynamic = ["version"]
    requires-python = "==3.11.*"
    [dependency-groups]
    test = ["pytest==8.3.5"]
    [tool.setuptools_scm]
"""
FILES = {
    "pyproject.toml": pyproject(
        "demo", ["setuptools>=80", "setuptools-scm>=8"], "setuptools.build_meta", SCM
    ),
    "README.md": "Zoë's demo ✓\n",
    ".gitignore": "dist/\n.samerun/\n",
    ".gitattributes": "*.bat eol=crlf\n",
    "src/demo/__init__.py": "def double(number):\n    return 2 * number\n",
    "tests/hello.sh": "#!/bin/sh\necho hello\n",
    "tests/hello.bat": b"echo hello\r\n",
    "tests/café.txt": "one\ntwo\n",
    "tests/test_demo.py": """
        import subprocess
        from importlib.metadata import version
        from pathlib import Path
        import demo

        def test_double():
            assert (demo.double(2), version("demo")) == (4, "1.2")

        def test_files():
            assert subprocess.check_output("tests/hello.sh") == b"hello\\n"
            assert Path("tests/café.txt").read_bytes() == b"one\\ntwo\\n"
            assert Path("tests/hello.bat").read_bytes() == b"echo hello\\r\\n"
    """,
}


@pytest.fixture(scope="session")
def upstream(make_project, tmp_path_factory):
    """A repository that was set up and released on Linux. The tag `bare` has no plan yet."""
    project = make_project(tmp_path_factory.mktemp("upstream") / "demo")
    project.write("tests/hello.sh", "").chmod(0o755)
    commit(project, FILES, tag="bare")
    project.git("tag", "v1.1")
    project.samerun("init")
    project.samerun("lock")
    commit(project, tag="v1.2")
    project.samerun("release")
    return project
