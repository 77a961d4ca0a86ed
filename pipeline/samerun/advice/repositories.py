"""Find the address of a project's source in its metadata."""

import re
from email.message import Message

_FORGE = re.compile(
    r"https://(?:www\.)?(?:github\.com|gitlab\.com|codeberg\.org|bitbucket\.org)"
    r"/(?!sponsors/)[\w.-]+/[\w.-]+",
    re.ASCII,
)
_SOURCE_LABEL = re.compile(r"\b(source\w*|repo|repository|code(?!.of.conduct))\b", re.IGNORECASE)
_PLAIN_URL = re.compile(r"https://[\w.:/~-]+", re.ASCII)


def repository_in(metadata: Message) -> str | None:
    """The address of the repository, if the metadata names one. It is only ever shown."""
    links = [str(line).partition(",")[::2] for line in metadata.get_all("Project-URL", [])]
    links.sort(key=lambda link: not _SOURCE_LABEL.search(link[0]))
    for label, url in [*links, ("", str(metadata["Home-page"] or ""))]:
        if found := _FORGE.match(url.strip()):
            return found[0]
        if _SOURCE_LABEL.search(label) and _PLAIN_URL.fullmatch(url.strip()):
            return url.strip()
    return None
