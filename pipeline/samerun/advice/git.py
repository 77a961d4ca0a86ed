"""Say what to do about a check that failed for want of a Git repository, or of a remote one."""

import re

from samerun.advice.programs import absent_programs

_NO_REPOSITORY = re.compile(
    r"[Nn]ot a git repository|InvalidGitRepositoryError|git failed\. Is it installed"
)
_REMOTE_HOOK = re.compile(r"^\[INFO\] (Initializing|Installing) environment for ", re.MULTILINE)


def missing_repository(log: str, check: str, has_repository: bool) -> str | None:
    """The hint for the check of this name, if `log` shows that it needed more of Git."""
    if has_repository:
        if not _REMOTE_HOOK.search(log):
            return None
        return (
            "pre-commit cannot download hooks in a cell. Run each tool as a check of its own, or "
            "as a `repo: local` hook with `language: system`."
        )
    step = f"this under [checks.{check}]: git = true"
    if "." in check:
        step = f'this under [checks."{check}"]: git = true'
    if _NO_REPOSITORY.search(log):
        return f"its files lie in no Git repository. To give it a stand-in, put {step}"
    if "git" in absent_programs(log):
        return f"if it asks Git about the project's own files, it needs only {step}"
    return None
