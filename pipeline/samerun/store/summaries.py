"""Write the Markdown summary that `--markdown` asks for."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from samerun.reporting.markdown import summary
from samerun.store.atomic import write_text, writing_to
from samerun.store.destinations import check_summary_destination


def check_summary(path: Path | None) -> None:
    """Raise `SamerunError` unless a summary can be written there. None stands for no summary."""
    if path and not _is_githubs(path):
        check_summary_destination(path)


def write_summary(path: Path, paragraphs: Iterable[str]) -> None:
    """Write the summary. GitHub's page for a step may hold other text, so there it is added."""
    check_summary(path)
    text = summary(map(_without_secret, paragraphs))
    if _is_githubs(path):
        with writing_to(path), open(path, "a", encoding="utf-8") as page:
            page.write(f"\n{text}")
    else:
        write_text(path, text)


def _without_secret(paragraph: str) -> str:
    """A summary is written to be pasted in public, so it is held to the rules of a bundle."""
    from samerun.reporting.secrets import secrets_in  # noqa: PLC0415 (its patterns compile slowly)

    unescaped = re.sub(r"\\(?=[^\w\s])|<!-- -->", "", paragraph)
    found = next(secrets_in(unescaped.encode(errors="replace")), None)
    return f"*A part is left out here, since it holds {found.kind}.*" if found else paragraph


def _is_githubs(path: Path) -> bool:
    page = os.environ.get("GITHUB_STEP_SUMMARY")
    return bool(page) and path.resolve() == Path(page or "").resolve()
