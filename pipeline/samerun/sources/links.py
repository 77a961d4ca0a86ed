"""Follow a symbolic link that leads out of a folder, to files that its repository tracks.

This looks only at a list of the repository's files, and never at the disk. So it cannot reach a
file that is not listed, and it gives the same answer for a work tree as for a commit.
"""

from collections.abc import Collection, Mapping

from samerun.sources.shape import resolve_links


def follow_link(
    link: str, start: str, files: Collection[str], links: Mapping[str, str]
) -> dict[str, str]:
    """The regular files that `link` stands for, by their paths through it.

    `link` and those paths begin at `start`, such as "python/". The repository's `files`, and its
    `links` with their targets, begin at its top. The result is empty unless the link leads to one
    of the files, or to a folder in which every link does.
    """
    target = resolve_links(start + link, links)
    if not target:
        return {}
    ahead = [target] if target in files else [f for f in files if f.startswith(f"{target}/")]
    found = {}
    for path in ahead:
        file = resolve_links(path, links)
        if file is None or file not in files or file in links:
            return {}
        found[link + path.removeprefix(target)] = file
    return found
