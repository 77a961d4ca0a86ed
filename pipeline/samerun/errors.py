"""Errors that tell the user what is wrong and what to do next."""

from __future__ import annotations  # an audit's cells import this file on Python 3.9

import errno
from enum import IntEnum

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class Exit(IntEnum):
    """A command's exit status."""

    OK = 0
    DISAGREES = 1  # a cell is unexpected, a bundle is refused, or bundles differ
    FAILED = 2  # the job could not be done
    UNKNOWN = 3  # it is not known whether the bundles agree
    UNREAD = 141  # the output's reader has gone; a shell reports SIGPIPE so


class SamerunError(Exception):
    """The job could not be done. `problem` names the file and the cause."""

    exit_status = Exit.FAILED

    def __init__(self, problem: str, next_step: str) -> None:
        super().__init__(problem, next_step)
        self.problem = problem
        self.next_step = next_step

    def __str__(self) -> str:
        return f"{self.problem}\n{self.next_step}"


class Refused(SamerunError):
    """A bundle is not what it claims to be."""

    exit_status = Exit.DISAGREES


class BadFile(SamerunError):
    """A file cannot be used. `fault` is the rest of the sentence that starts with its name."""

    def __init__(self, file: object, fault: str, next_step: str) -> None:
        super().__init__(f"{file}{fault}", next_step)
        self.args = (file, fault, next_step)
        self.file = file
        self.fault = fault


class Malformed(ValueError):
    """An error for data that does not follow its format.

    The message gives only the cause. The caller adds the file's name and the next step.
    """


def as_error(error: SamerunError | OSError) -> SamerunError:
    """The error as a user is to read it."""
    if isinstance(error, SamerunError):
        return error
    problem = f"{error.filename}: {error.strerror}" if error.filename else error.strerror or error
    next_step = (
        "Free some space" if error.errno in NO_ROOM else "Check the path and its permissions"
    )
    return SamerunError(f"{problem}.", f"{next_step}, and try again.")


def unwritable_output(error: OSError) -> SamerunError:
    """The error for a standard output that takes no more, such as a file on a full disk."""
    return SamerunError(
        f"Standard output could not be written: {error.strerror}.", "Send it somewhere else."
    )
