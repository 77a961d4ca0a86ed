"""Describe the files of a commit, so that an sdist can be held against them."""

import os
import posixpath
from collections.abc import Mapping
from pathlib import Path

from samerun.audit.comparison.members import Member, link_member, member_on_disk
from samerun.audit.comparison.paths import folders_of, follow_links


def read_folder(top: Path, project: str = "") -> dict[str, Member]:
    """The files in the folder `project` of the commit that is unpacked at `top`."""
    files, links = {}, {}
    for folder, subfolders, names in os.walk(top):
        for name in [*subfolders, *names]:
            path = Path(folder, name)
            if path.is_symlink():
                links[path.relative_to(top).as_posix()] = os.readlink(path)
            elif path.is_file():
                files[path.relative_to(top).as_posix()] = member_on_disk(path)
    return project_members(files, links, project)


def project_members(
    files: Mapping[str, Member], links: Mapping[str, str], project: str = ""
) -> dict[str, Member]:
    """The files in the folder `project`, given all files and links of the commit.

    A link stands for the file that it leads to, anywhere in the commit but never outside it.
    """
    members = dict(files)
    for link, end in follow_links(links, folders_of([*files, *links])).items():
        members[link] = files.get(end or "") or link_member(links[link])
    folder = posixpath.normpath(project)
    if folder == ".":
        return members
    inside = {}
    for path, member in members.items():
        if path.startswith(f"{folder}/"):
            inside[path[len(folder) + 1 :]] = member
    return inside
