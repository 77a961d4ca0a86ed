"""Render a bundle's README, which tells its reader what it claims and how to check that."""

import shlex

from jinja2 import Environment, PackageLoader, StrictUndefined

from samerun.core.attest import sshsig, statements
from samerun.core.attest.contents import BundleContents
from samerun.core.attest.signers import Signer
from samerun.core.formats import bundle_paths, sealing
from samerun.core.text import printable
from samerun.core.trust.original import RerunComparison
from samerun.reporting.descriptions import (
    REPLAY_MEANS,
    describe_scores,
    describe_snapshot,
    describe_state,
    summarise,
)
from samerun.reporting.markdown import prose, span


def render_readme(
    evidence: BundleContents,
    signer: Signer,
    private_sigstore: bool,
    rerun_of: str | None,
    compared: RerunComparison | None,
) -> str:
    """Return the README's Markdown. For a rerun, `rerun_of` identifies the original bundle."""
    environment = Environment(
        loader=PackageLoader(__package__),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "prose": prose,
        "span": span,
        "word": lambda e: shlex.quote(printable(e)),
    }
    return environment.get_template("README.md.jinja").render(
        evidence=evidence,
        plan=evidence.experiment.plan,
        signer=signer,
        private_sigstore=private_sigstore,
        rerun_of=rerun_of,
        compared=compared,
        sealing=sealing,
        namespace=sshsig.NAMESPACE,
        describe_state=describe_state,
        example=next((result for result in evidence.cells.values() if result.verdict), None),
        bundle_paths=bundle_paths,
        statements=statements,
        summarise=summarise,
        describe_scores=describe_scores,
        replay_means=REPLAY_MEANS,
        describe_snapshot=describe_snapshot,
    )
