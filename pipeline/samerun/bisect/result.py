"""The result of a bisection, as data and as Markdown for an issue."""

import shlex
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from samerun.bisect.finding import Finding
from samerun.reporting import markdown
from samerun.run.results import Results
from samerun.run.summaries import NOTHING_QUOTED, results_table

_MOST_SKIPPED = 20


@dataclass(frozen=True)
class Bisection(Finding):
    """What a bisection found, and the evidence for it.

    Attributes:
        skipped: By release or commit: why it could not be judged.
        script: The name, the text and the language of the script, if there was one.
        plan: The plan of the good and the bad snapshot. None without a culprit.
        results: The results of releasing that plan.
        check_command: The command with which a stranger checks the bundle.
        may_quote: Whether the Markdown may quote the check's files and messages.
    """

    skipped: Mapping[str, str] = field(default_factory=dict)
    script: tuple[str, str, str] | None = None
    plan: Path | None = None
    results: Results | None = None
    check_command: str | None = None
    may_quote: bool = True

    @property
    def bundle(self) -> Path | None:
        return self.results.bundle if self.results else None

    def document(self) -> dict[str, Any]:
        """What `samerun bisect --json` prints."""
        return {
            "format": 1,
            "finding": self.sentence,
            "culprits": [*map(asdict, self.culprits)],
            "ranges": [*map(asdict, self.ranges)],
            "through": [*map(asdict, self.through)],
            "also_needed": [*map(asdict, self.also_needed)],
            "controls": list(self.controls),
            "caveats": list(self.caveats),
            "skipped": list(self.skipped),
            "why_skipped": self.skipped,
            "notes": [*self.notes, *self.advice],
            "next_command": self.next_command,
            "plan": self.plan and str(self.plan),
            "bundle": self.bundle and str(self.bundle),
        }

    def paragraphs(self) -> list[str]:
        """The finding, the script, the traceback, the table and how to check them, in Markdown."""
        if not self.may_quote:  # the other sentences say how the check fails
            is_found = self.culprits or self.ranges
            return [
                markdown.sentence(self.sentence if is_found else "Nothing is blamed."),
                NOTHING_QUOTED,
            ]
        parts = [*map(markdown.sentence, [self.sentence, *self.qualifications, *self.notes])]
        if self.script:
            name, text, language = self.script
            parts += [f"{markdown.span(name)}:", markdown.block(text, language, most_lines=200)]
        if self.traceback:
            parts += ["What it shows:", markdown.block(self.traceback)]
        if self.results:
            parts.append(results_table(self.results))
        if self.skipped:
            span = markdown.span
            listed = [f"- {span(point)}: {span(why)}" for point, why in self.skipped.items()]
            if len(listed) > _MOST_SKIPPED:
                listed[_MOST_SKIPPED:] = [f"- and {len(listed) - _MOST_SKIPPED:,} more"]
            parts += ["Skipped:", "\n".join(listed)]
        if self.check_command and self.results and self.bundle:
            commands = self.check_command
            if not self.is_fix:
                bundle = shlex.quote(self.bundle.name)
                commands += f"\nsamerun rerun {bundle} --against .   # tries a fix"
            signer = f"It is signed by {markdown.sentence(self.results.signer)}."
            parts += [
                f"To check this, run the attached bundle again with samerun. {signer}",
                markdown.block(commands, "sh"),
            ]
        return parts
