"""Gives a build the Git repository that it expects, made from a few facts and with no history.

The real Git then answers the back end's questions. The current commit has its real id, dates and
files, and each tag has its real distance and date. All other commits are blank.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

TOP = "/src"
TRACE = "/run/samerun/git.log"
AUTHOR, EMAIL = "samerun", "samerun@localhost"
NOBODY = f"{AUTHOR} <{EMAIL}>"
EDIT_MARK = ".samerun-edited"

# Commands whose answer comes from authors, messages, remotes or the files of earlier commits.
ASKS_HISTORY = (
    r" (shortlog|blame|reflog|remote|ls-remote)\b| remote\.\w+\.url"
    r"| (log|show|rev-list) .*(%[ac][nNeE]|%[sbB]|oneline| -- \S)| log(?!.*(--format|--pretty))\b"
)

# Commands that learn a file's contents only by opening it, or Git's copy of it.
SHOWS_NO_HASHES = (
    r"git( (-c|-C|--git-dir|--work-tree) \S+| --\S+)*"
    r"( (version|describe|status|rev-parse|rev-list|log|show (-s|--no-patch)|branch|tag"
    r"|symbolic-ref|config|ls-files|check-ignore|check-attr|archive|update-index"
    r"|diff(-index)? .*--(quiet|name-only))\b.*)?"
)
SHOWS_HASHES = (
    r"(?<!work-)tree\b|%[tT]|--(raw|objects|patch|porcelain=v?2)\b| -p\b| rev-parse .*:"
    r"| ls-files.* (-[a-z]*s|--stage|--format|--debug)"
)
# From this very listing, setuptools-scm takes only the modes and names.
OF_SETUPTOOLS_SCM = " ls-files -z -s -- . ':(exclude,attr:export-ignore)'"

Facts = dict[str, Any]


def git(*arguments: str, given: str = "") -> str:
    command = ["git", "-C", TOP, *arguments]
    return subprocess.check_output(command, input=os.fsencode(given)).decode().strip()


def init_repository(hashes: str) -> None:
    git("init", "--quiet", "--initial-branch=samerun", f"--object-format={hashes}")
    git("config", "core.compression", "0")
    git("config", "core.safecrlf", "false")


def add_to_index(paths: Iterable[str], start: str = "") -> None:
    git("update-index", "--add", "-z", "--stdin", given="".join(f"{start}{p}\0" for p in paths))


def make_repository(checkout: Facts, files: list[str]) -> None:
    """Create /src/.git. `files` are the project's, by their path from its own folder."""
    head, start = checkout.get("head"), f"{checkout['folder']}/".lstrip("/")
    init_repository("sha256" if head and len(head["commit"]) == 64 else "sha1")
    added = set(checkout.get("added", []))
    add_to_index(set(files) - added - set(checkout.get("untracked", [])), start)
    if head:
        commit_index(head)
    add_to_index(added, start)
    git("config", "--global", "trace2.normalTarget", TRACE)


def make_one_commit(paths: list[str]) -> None:
    """Create /src/.git with these files in one commit, for an sdist that is made by Git."""
    init_repository("sha1")
    add_to_index(paths)
    date = f"{os.environ['SOURCE_DATE_EPOCH']} +0000"
    text = f"tree {git('write-tree')}\nauthor {NOBODY} {date}\ncommitter {NOBODY} {date}\n\n"
    git("update-ref", "HEAD", git("hash-object", "-w", "-t", "commit", "--stdin", given=text))


def commit_index(head: Facts) -> None:
    """Commit the index as `head`, on top of blank commits that carry the tags."""
    git("config", "core.abbrev", str(head["abbreviation"]))
    if "edited_on" in head:
        # A file that only the commit has makes the work tree differ from it.
        empty = git("hash-object", "-w", "--stdin")
        git("update-index", "--add", "--cacheinfo", f"100644,{empty},{EDIT_MARK}")
    tree = git("write-tree")
    git("update-index", "--force-remove", EDIT_MARK)
    git("fast-import", "--quiet", "--export-marks=.git/marks", given=import_stream(head, tree))
    marks = dict(line.split() for line in Path(TOP, ".git/marks").read_text().splitlines())

    # No commit that we can write has the real id. So Git is told to read ours in its place, and
    # gets a file under the real id, because it checks that one exists.
    real, objects = head["commit"], Path(TOP, ".git/objects")
    some_object = objects / loose_path(git("hash-object", "-w", "--stdin", given="samerun"))
    (objects / real[:2]).mkdir(exist_ok=True)
    shutil.copy(some_object, objects / loose_path(real))
    refs = {f"refs/replace/{real}": marks[":1"]}
    for tag in head["tags"]:
        target = marks[f":{tag['distance'] + 1}"] if tag["distance"] else real
        if "annotated" in tag:
            text = f"object {target}\ntype commit\ntag {tag['name']}\n"
            text += f"tagger {NOBODY} {tag['annotated']}\n\n"
            target = git("hash-object", "-w", "-t", "tag", "--literally", "--stdin", given=text)
        refs[f"refs/tags/{tag['name']}"] = target
    git("update-ref", "-d", "refs/heads/samerun")
    if branch := head.get("branch"):
        refs[f"refs/heads/{branch}"] = real
    lines = "".join(f"{target} {name}\n" for name, target in sorted(refs.items()))
    Path(TOP, ".git/packed-refs").write_text(lines)
    Path(TOP, ".git/HEAD").write_text(f"ref: refs/heads/{branch}\n" if branch else f"{real}\n")


def loose_path(object_id: str) -> str:
    return f"{object_id[:2]}/{object_id[2:]}"


def import_stream(head: Facts, tree: str) -> str:
    """The commits for `git fast-import`. Number n is n commits behind the head, with the mark n+1.

    Each has number n+1 as a parent, so that every distance holds. Some also have a first parent
    further back, so that the distances along first parents hold too.
    """
    line = first_parent_line(head)
    first_parents = dict(zip(line, line[1:]))
    dates, commits = commit_dates(head), []
    for number in reversed(range(head["commits"])):
        authored, committed = dates[number] if number else head["authored"], dates[number]
        parents = [first_parents.get(number, number + 1), number + 1]
        parents = [each for each in dict.fromkeys(parents) if each < head["commits"]]
        commits += [
            f"commit refs/heads/samerun\nmark :{number + 1}\n",
            f"author {NOBODY} {authored}\ncommitter {NOBODY} {committed}\ndata 0\n",
            *(f"{word} :{each + 1}\n" for word, each in zip(("from", "merge"), parents)),
            "" if parents else f'M 040000 {tree} ""\n',
        ]
    return "".join(commits)


def commit_dates(head: Facts) -> dict[int, str]:
    """Each commit's date, by number. Tagged ones have their own, and the rest lie in between."""
    dates = {tag["distance"]: tag["committed"] for tag in head["tags"]} | {0: head["committed"]}
    known = sorted((number, int(date.split()[0])) for number, date in dates.items())
    for (start, newer), (end, older) in zip(known, [*known[1:], (head["commits"], 0)]):
        for number in range(start + 1, end):
            dates[number] = f"{newer - (newer - older) * (number - start) // (end - start)} +0000"
    return dates


def first_parent_line(head: Facts) -> list[int]:
    """The numbers of the commits that `--first-parent` walks through, from the head on."""
    steps = {tag["distance"]: tag["steps"] for tag in head["tags"] if "steps" in tag}
    aside = {tag["distance"] for tag in head["tags"]}
    line = [0]
    for distance, count in sorted(({head["commits"] - 1: head["steps"]} | steps).items()):
        between = [each for each in range(line[-1] + 1, distance) if each not in aside]
        line += [*between[: max(count - len(line), 0)], distance] if distance else []
    return line


def stored_copies() -> dict[str, str]:
    """By path from /src: the file in which the repository has the same contents."""
    command, untraced = ["git", "-C", TOP, "ls-files", "--stage", "-z"], {"GIT_TRACE2": "0"}
    listing = subprocess.check_output(command, env=os.environ | untraced)
    copies = {}
    for entry in os.fsdecode(listing).split("\0")[:-1]:
        about, _, path = entry.partition("\t")
        copies[path] = f"{TOP}/.git/objects/{loose_path(about.split()[1])}"
    return copies


def traced_commands() -> list[str]:
    trace = Path(TRACE).read_text(errors="replace") if os.path.exists(TRACE) else ""
    return sorted(set(re.findall(r" start (?:\S*/)?(git .*)", trace)))


def questions_about_history() -> list[str]:
    """The build's Git commands that a repository without history answers wrongly."""
    return [command for command in traced_commands() if re.search(ASKS_HISTORY, command)]


def may_show_hashes(command: str) -> bool:
    """Whether a Git command's answer may depend on the contents of files that it does not open."""
    if command.endswith(OF_SETUPTOOLS_SCM):
        return False
    return not re.fullmatch(SHOWS_NO_HASHES, command) or bool(re.search(SHOWS_HASHES, command))
