"""Render a bundle's README, which tells its reader what it claims and how to check that."""

import shlex

from jinja2 import Environment, PackageLoader, StrictUndefined

from samerun.core.attest import statements
from samerun.core.attest.evidence import Evidence
from samerun.core.attest.signatures import PublicKey
from samerun.core.formats import bundle_paths
from samerun.core.markdown import prose
from samerun.core.rules.summary import describe_snapshot, summarise


def render_readme(evidence: Evidence, signer: PublicKey, rerun_of: str | None) -> str:
    """Return the README's Markdown. For a rerun, `rerun_of` identifies the original bundle."""
    environment = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"prose": prose, "word": shlex.quote}
    return environment.get_template("README.md.jinja").render(
        evidence=evidence,
        plan=evidence.experiment.plan,
        signer=signer,
        rerun_of=rerun_of,
        example=next((result for result in evidence.cells.values() if result.verdict), None),
        bundle_paths=bundle_paths,
        statements=statements,
        summarise=summarise,
        describe_snapshot=describe_snapshot,
    )
