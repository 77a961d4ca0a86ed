"""Recognise, in what a check printed, failures that are probably not the ones a plan declares."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from samerun.core.judge.evidence import CellError, ErrorKind

CHANGED_FILES = "it changed files that it was given: "
COVERAGE_GATE = "a coverage gate"
CRASH = "a crash"
NOT_FOUND_BY_SHELL = (
    r"(?:sh|line \d+|sh: \d+|sh: exec): ([\w+][\w.+-]{0,99}): (?:command )?not found"
)

_MISSING_MODULE, _MISSING_FILE = "a missing module", "a missing file"

# How an exception's line may start: in pytest's output, in a group, or in a JUnit message.
_ERROR = r'^(?:E +|[ |]*\| |\S+:\d+: |failed on \w+ with ")?(?:[\w.]+\.)?'
# These words count only in an exception's first line, or in a command's last.
_FIRST_OR_LAST = r"\A(?=.*{0})(?![\s\S]*\nexit status \d+\Z).*|^(?=.*\nexit status \d+\Z).*{0}.*"
_SUSPECTS = {
    _MISSING_MODULE: rf"{_ERROR}(ModuleNotFound|Import|PackageNotFound)Error\b.*"
    r"|^(E +)?fixture '.*' not found$|^ERROR: .*unittest\.loader\._FailedTest.*"
    r"|^\S+: F0001: No module named .*|" + _FIRST_OR_LAST.format("No module named"),
    _MISSING_FILE: rf"{_ERROR}FileNotFoundError\b.*"
    r"|^[\w./-]+: .*(No such file or directory|command not found)$"
    rf"|{_ERROR}CalledProcessError: .* exit status 12[67]\.$|^Error: .*Path '.*' does not exist.*"
    r"|^[\w./-]+: .*cannot open shared object file.*|"
    + _FIRST_OR_LAST.format(r"\[Errno 2\] No such file"),
    "a test that should have failed": r"^(\[XPASS\(strict\)\]|(Failed: )?Unexpected success).*"
    r"|^UNEXPECTED SUCCESS: .*",
    CRASH: r"^worker '\w+' crashed while running.*|^.{0,300}CRASHED with signal.*",
    COVERAGE_GATE: r"^(FAIL Required test coverage|(ERROR: )?Coverage failure:).*",
    "changed files": f"^{CHANGED_FILES}.*",
}
# Python prints one of these after an exception that was caught.
_HANDLED = re.compile(r"\s+(During handling of the above|The above exception was the direct)")
_ASSERTION = re.compile(r"(AssertionError|assert)\b")

# The last line of a test run, by unittest (also Django's, trial's and nose's) and by pytest.
_UNITTEST_SUMMARY = r"^Ran:? (?P<ran>\d+) tests? in .*(\s+OK \(skipped=(?P<skipped>\d+)\))?"
_COUNT = r"\d+ (subtests )?(x?passed|x?failed|skipped|deselected|warnings?|errors?|rerun)"
_NONE_RUN = r"no tests (ran|collected)|[\d/]+ tests? collected( \(.*\))?"
_PYTEST_SUMMARY = rf"^=* ?(?P<counts>{_NONE_RUN}|{_COUNT}(, {_COUNT})*) in [\d.]+s\b"
_DOCTEST_SUMMARY = r"^(?P<examples>\d+) tests? in \d+ items?\.$"
_UNITTEST_PASS = re.compile(r"^[sx]*\.[.sx]*$|^(.* \.\.\. )?ok$", re.MULTILINE)
_SUMMARY = re.compile(f"{_UNITTEST_SUMMARY}|{_PYTEST_SUMMARY}|{_DOCTEST_SUMMARY}", re.MULTILINE)
_NO_SCRIPT = re.compile(
    r"^\S*python[\d.]*: (can't open file .*|can't find '__main__' module.*|No module named .*"
    r"|Error while finding module specification .*)"
    r"|^(ERROR: (file or directory|module or package) not found.*)"
    r"|^(No file to run: .*)"
    r"|^ImportError: (Start directory is not importable.*)",
    re.MULTILINE,
)
_PYTEST_STOPPED = re.compile(
    r"^!+ (stopping after \d+ failures|Interrupted: \d+ errors? during collection) !+$",
    re.MULTILINE,
)
# The heading that unittest or pytest gives each failed test, and the line after the last one.
_FAILED_TEST = re.compile(r"^(={70}\n(FAIL|ERROR): .*|_{3,} \S.* _{3,})$", re.MULTILINE)
_AFTER_FAILED_TESTS = re.compile(r"^(-{70}\nRan |=+ (?!FAILURES)\w.* =+$)", re.MULTILINE)
_LACKS_TABLE = re.compile(r"(service|port)/proto not found|protocol not found|\biconv")
# A command that passes without one of these is in error, so the list is fixed.
_WELL_KNOWN = (
    "ar as autoconf automake autoreconf awk binutils bison bunzip2 bzip2 bzlib.h c++ cairo "
    "cairo.h cargo cc cmake cmp curl curl-config cyrus-sasl diff diffutils dot fc-list ffmpeg "
    "ffprobe file find findutils fish flex fontconfig free freetype freetype2 ft2build.h g++ gawk "
    "gcc gdal-config geos geos-config geos_c.h gettext gfortran git glib glib-2.0 gmp gmp.h gnupg "
    "go gpg graphviz gunzip gxx gzip hdf5 hdf5.h hg initdb java javac jpeg jpeglib.h jq krb5 "
    "krb5-config lber.h ld ldap.h libEGL libGL libSM libX11 libXext libXrender libbz2 libcairo "
    "libcurl libegl libfontconfig libfreetype libgdal libgdal-core libgeos_c libgl libglib-2.0 "
    "libgmp libgobject-2.0 libgthread-2.0 libhdf5 libjpeg libjpeg-turbo libldap libmagic "
    "libmariadb libodbc libpango-1.0 libpng libportaudio libpq libpq-fe.h libsasl2 libsndfile "
    "libsodium libtcl8.6 libtcl9.0 libtcl9tk9.0 libtk8.6 libxcb libxml-2.0 libxml2-devel libxslt "
    "libyaml libyaml-0 libzstd m4 make mariadb-connector-c mariadb_config mercurial msgfmt "
    "msgmerge mysql.h mysql_config mysqlclient ninja nm node nodejs npm npx objdump openjdk "
    "openldap openssh pandoc pango patch perl pg_config pg_ctl pgrep pkg-config pkill png.h "
    "portaudio portaudio.h postgres postgresql procps-ng ps psql readelf redis-cli redis-server "
    "rsync rust rustc scp sndfile.h sodium.h sql.h sqlite sqlite3 ssh ssh-keygen strip swig tar "
    "tesseract tk unixodbc unzip wget which xargs xgettext xml2-config xorg-libsm xorg-libx11 "
    "xorg-libxext xorg-libxrender xslt-config xsltproc xz yaml yaml.h zcat zip zlib zlib.h zsh "
    "zstd zstd.h "
)
_QUOTED_SOURCE = re.compile(
    r'^(([ |]*)  File ".*", line \d+.*|\S.*:\d+: \w*Warning: .*(?=\n  \S))'
    r"(?(2)(?:\n\2    .*)+|\n.*)",
    re.MULTILINE,
)
_QUOTED_IN_REPR = re.compile(
    r'(\\n  File "[^"\n]{0,999}", line \d+[^\\\n]*)(?:\\n    (?:[^\\\n]|\\[^n])*)+'
)
_FAILED_EXAMPLE = re.compile(r"^(Failed example:)(?:\n    .*)+", re.MULTILINE)
_QUOTED_SCRIPT = re.compile(
    r"^((?:\| )?[\w.]+: Command .{0,200}?[' ]-c[' ]).*(?= returned non-zero| died with| timed out)",
    re.MULTILINE,
)
_CRASHED_PROGRAM = re.compile(
    r"^(\S+: line \d+: +\d+|make\S*: \*\*\* \[.*\]) "
    r"(Segmentation fault|Aborted|Bus error|Illegal instruction|Floating.point exception)",
    re.MULTILINE,
)
_ANY_NOT_FOUND = re.compile(r"^\S+: (?:line \d+: )?(\S{1,100}): command not found$", re.MULTILINE)
_COLOURS = re.compile(r"\x1b\[[\d;]*m")


class Suspect(NamedTuple):
    """A line of a failure's message that points to trouble other than a failed assertion."""

    what: str  # such as "a missing module". These words enter verdicts, and never change.
    start: int
    end: int


def suspects(message: str) -> Iterator[Suspect]:
    """Yield each suspect line of `message`. An assertion may quote any text, and has none."""
    if _ASSERTION.match(message) and CHANGED_FILES not in message:
        return
    # What a test runner prints before its first failure comes from tests that may have passed.
    first = _FAILED_TEST.search(message)
    for what, pattern in _SUSPECTS.items():
        start = first.start() if first and what in (_MISSING_MODULE, _MISSING_FILE) else 0
        for found in re.compile(pattern, re.MULTILINE).finditer(message, start):
            if not _HANDLED.match(message, found.end()):
                yield Suspect(what, *found.span())


def failed_tests(log: str) -> list[Suspect]:
    """The part of a command's log for each test that unittest or pytest reports as failed."""
    starts = [found.start() for found in _FAILED_TEST.finditer(log)]
    after = _AFTER_FAILED_TESTS.search(log, starts[-1]) if starts else None
    bounds = [*starts, after.start() if after else len(log)]
    return [Suspect("a second failing test", *each) for each in pairwise(bounds)]


def without_source(log: str) -> str:
    """`log` without the lines of source that tracebacks, warnings, doctest and `-c` quote."""
    for pattern in (_QUOTED_SOURCE, _QUOTED_IN_REPR, _FAILED_EXAMPLE, _QUOTED_SCRIPT):
        log = pattern.sub(r"\1", log)
    return log


def crashes(log: str) -> list[str]:
    """The lines in which a shell or `make` says that a program died of a signal."""
    return [found[0] for found in _CRASHED_PROGRAM.finditer(log)]


def without_colours(text: str) -> str:
    """`text` without the escape sequences that colour it on a terminal."""
    return _COLOURS.sub("", text)


def why_nothing_was_tested(log: str, failed: bool) -> CellError | None:
    """Say why a command with this log tested nothing, or only a part, if the log shows that."""
    if failed and (found := _NO_SCRIPT.search(log)):
        problem = f"it could not find what it should run: {found[found.lastindex or 0]}"
        return CellError(ErrorKind.NOTHING_TESTED, problem)
    if failed and (found := _PYTEST_STOPPED.search(log)) and not _ran_all_collected(log):
        return CellError(ErrorKind.INCOMPLETE_RUN, f"pytest did not run every test: {found[1]}")
    # Only the last summary counts, since a suite that tests a test runner prints others.
    summaries = list(_SUMMARY.finditer(log))
    if summaries and _ran_no_test(summaries[-1], log):
        return CellError(ErrorKind.NOTHING_TESTED, "its test runner ran no test")
    return None


def skipped_program(log: str) -> str | None:
    """A well-known program that a shell could not find, if the log shows one."""
    for name in re.findall(NOT_FOUND_BY_SHELL, log):
        if name in _WELL_KNOWN.split():
            return str(name)
    return None


def any_skipped_program(log: str) -> str | None:
    """Any program that a shell could not find, if the log shows one."""
    found = _ANY_NOT_FOUND.search(log)
    return found[1] if found else None


def lacking_table(log: str) -> str | None:
    """The table of the system that the log shows to be missing, if there is one."""
    if not (found := _LACKS_TABLE.search(log)):
        return None
    return "iconv" if found[0] == "iconv" else "/etc/services"


def _ran_no_test(summary: re.Match[str], log: str) -> bool:
    if "0" in (summary["ran"], summary["examples"]):
        return True
    # A skipped class counts as skipped and not as run, so equal numbers alone prove nothing.
    if summary["ran"] and summary["ran"] == summary["skipped"]:
        return not _UNITTEST_PASS.search(log)
    counts = summary["counts"]
    return bool(counts) and not re.search(r"\b(passed|failed|errors?)\b", counts)


def _ran_all_collected(log: str) -> bool:
    """Whether pytest's last line counts as many tests as it said that it would run."""
    planned = re.findall(r"(\d+) (?:items?|selected)$", log, re.MULTILINE)
    ended = re.findall(r"(\d+) (?:x?passed|x?failed|skipped)", log.rpartition("\n")[2])
    return planned[-1:] == [str(sum(map(int, ended)))]
