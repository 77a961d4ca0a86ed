import pytest

from samerun.advice.git import missing_repository
from samerun.advice.programs import missing_programs

REMOTE_HOOK = """\
[INFO] Initializing environment for https://hooks.example.org/x.
    /usr/libexec/git-core/git-remote-https: error while loading shared libraries: libcurl.so.4: \
cannot open shared object file: No such file or directory
"""


@pytest.mark.parametrize(
    "log",
    [
        "fatal: not a git repository (or any of the parent directories): .git",
        "FatalError: git failed. Is it installed, and are you in a Git repository directory?",
        "sh: line 1: git: command not found",
    ],
)
def test_a_check_without_a_repository_gets_the_line(log):
    assert missing_repository(log, "style", False).endswith("[checks.style]: git = true")
    assert '[checks."py3.12"]' in missing_repository(log, "py3.12", False)
    assert missing_repository(log, "style", True) is None


def test_a_remote_hook_is_named_and_no_library_is_blamed():
    assert "`repo: local`" in missing_repository(REMOTE_HOOK, "style", True)
    assert missing_programs(REMOTE_HOOK, []) is None
