"""The commands that read one bundle: verify and why. They need no container or network."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from samerun.api.paths import AnyPath, optional_path
from samerun.core.attest.contents import Distributed, RecordedCell
from samerun.core.attest.signers import Signer, SigstoreIdentity
from samerun.core.formats.attestation import ReleasedSnapshot
from samerun.core.formats.document import Platform
from samerun.core.plan.model import Plan
from samerun.core.text import short_list
from samerun.core.trust.original import RerunComparison
from samerun.core.trust.policy import TrustPolicy
from samerun.core.trust.verify import Verified, verify_bundle
from samerun.errors import Exit, SamerunError
from samerun.host.paths import with_forward_slashes
from samerun.reporting.distributions import distribution_document
from samerun.signers.trusted import load_policy
from samerun.verify.given_files import CheckedFile, check_files
from samerun.verify.reader import checking_on_spare_core, open_bundle
from samerun.verify.second_opinion import SecondOpinion, ask_in_toto
from samerun.verify.warnings import accept_bundle, bundle_warnings
from samerun.verify.why import Step, trace_tests

Trust = AnyPath | SigstoreIdentity | Iterable[AnyPath | SigstoreIdentity]


@dataclass(frozen=True)
class Verification:
    """What an authentic bundle says. It may still report cells that are not as declared."""

    path: Path
    plan: Plan
    signer: Signer
    cells: Sequence[RecordedCell]
    as_expected: bool  # every cell is as the plan declares
    sums_digest: str  # the digest of its SHA256SUMS, by which a rerun names it
    rerun_of: str | None  # for a rerun, the `sums_digest` of the original
    compared: RerunComparison | None  # for a rerun, how it compares with the original
    snapshots: Mapping[str, ReleasedSnapshot]  # the version and commit of each `path` snapshot
    full: bool  # it holds every package
    rules: int  # by which its cells were built and judged
    ignored: Sequence[str]  # unsigned files such as .DS_Store, which were not read
    warnings: Sequence[str]
    distributions: Sequence[Distributed]  # the files of its `path` and `wheels` snapshots
    platform: Platform
    in_toto: SecondOpinion | None = None
    files: Sequence[CheckedFile] = ()  # those that the caller asked about

    @property
    def exit_status(self) -> Exit:
        are_tested = all(file.is_tested for file in self.files)
        return Exit.OK if self.as_expected and are_tested else Exit.DISAGREES

    def document(self) -> dict[str, Any]:
        """What `samerun verify --json` prints."""
        compared = self.compared and self.compared.results
        document = {
            "format": 1,
            "authentic": True,
            "as_expected": self.as_expected,
            "name": self.plan.name,
            "signer": self.signer.fingerprint,
            "signed_by": self.signer.document(),
            "sums_digest": self.sums_digest,
            "rerun_of": self.rerun_of,
            "compared": self.compared and self.compared.result,
            "snapshots": {name: _state(state) for name, state in self.snapshots.items()},
            "distributions": [*map(distribution_document, self.distributions)],
            "full": self.full,
            "rules": self.rules,
            "ignored": self.ignored,
            "warnings": self.warnings,
            "cells": [
                {
                    **result.cell._asdict(),
                    "image": result.image.digest,
                    "status": result.status,
                    "verdict_digest": result.record.verdict,
                    "replayed": bool(result.record.replayed),
                    "resumed_answers": len(result.record.resumed),
                    "scores": result.verdict and result.verdict.scores,
                    "tolerances": result.identity.scores,
                }
                | ({"compared": compared[result.cell]} if compared else {})
                for result in self.cells
            ],
        }
        if self.compared and self.compared.across:
            document["platforms"] = [self.compared.across.document()]
        if self.in_toto:
            document["in_toto"] = asdict(self.in_toto)
        if self.files:
            document["files"] = [file.document() for file in self.files]
        return document


@dataclass(frozen=True)
class Explanation:
    """What the outcomes of some tests depend on: one tree of steps for each cell that ran them."""

    signer: Signer
    cells: Sequence[Step]
    warnings: Sequence[str]

    def document(self) -> dict[str, Any]:
        """What `samerun why --json` prints."""
        return {
            "format": 1,
            "signer": self.signer.fingerprint,
            "signed_by": self.signer.document(),
            "warnings": self.warnings,
            "trusted": self.signer.is_trusted,
            "cells": [asdict(cell) for cell in self.cells],
        }


def _state(state: ReleasedSnapshot) -> dict[str, Any]:
    return state.model_dump(exclude=None if state.artifacts else {"artifacts"})


def policy_for(trust: Trust, sigstore_config: AnyPath | None, signs: bool = False) -> TrustPolicy:
    """The policy that trusts these files and identities. `signs` says that Sigstore signs too."""
    if isinstance(trust, str | os.PathLike | SigstoreIdentity):
        trust = [trust]
    paths, identities = [], []
    for signer in trust:
        if isinstance(signer, SigstoreIdentity):
            identities.append(signer)
        else:
            paths.append(Path(signer))
    if sigstore_config and not (identities or signs):
        raise SamerunError(
            "--sigstore-config alone trusts nobody.",
            "Name the signer with --identity and --issuer.",
        )
    return load_policy(paths, identities, optional_path(sigstore_config))


def verify(
    bundle: AnyPath,
    trust: Trust,
    *,
    sigstore_config: AnyPath | None = None,
    files: AnyPath | Iterable[AnyPath] | None = None,
    in_toto: bool = False,
) -> Verification:
    """Check that someone in `trust` signed the bundle and that its files agree. Return its results.

    Raises `Refused` if the bundle is not authentic. With `in_toto`, an authentic bundle is also
    given to in-toto's own verifier, for a second opinion. Each of `files` is held against the
    wheels that the cells tested and their sdists; `exit_status` is 0 only if all are among those.
    """
    policy = policy_for(trust, sigstore_config)
    with open_bundle(Path(bundle)) as opened:
        verified = verify_bundle(opened, policy, checking_on_spare_core)
        opinion = ask_in_toto(verified) if in_toto else None
    verification = verification_of(verified, policy.warnings, opinion)
    if files is None:
        return verification
    paths = [Path(files)] if isinstance(files, str | os.PathLike) else [*map(Path, files)]
    return replace(verification, files=check_files(verified, paths))


def why(
    bundle: AnyPath, pattern: str, trust: Trust = (), *, sigstore_config: AnyPath | None = None
) -> Explanation:
    """Verify a bundle, and trace the tests that match `pattern` to all that they depend on.

    `pattern` is a test's id or a part of one, in which `*` stands for any text. Without
    `trust`, the bundle need only be whole.
    """
    policy = policy_for(trust, sigstore_config)
    with open_bundle(Path(bundle)) as opened:
        verified = accept_bundle(opened, policy)
    cells = trace_tests(verified, with_forward_slashes(pattern, Path()))
    if not cells:
        tests = dict.fromkeys(test for result in verified.cells.values() for test in result.tests)
        hint = f"Its tests are {short_list(tests)}." if tests else "All its cells are in error."
        raise SamerunError(f"No test in {bundle} matches {pattern!r}.", hint)
    in_error = [
        f"{cell} is in error, so it has no tests to show."
        for cell, result in verified.cells.items()
        if not result.verdict
    ]
    return Explanation(
        verified.signer, cells, [*policy.warnings, *bundle_warnings(verified), *in_error]
    )


def verification_of(
    bundle: Verified, warnings: Sequence[str] = (), in_toto: SecondOpinion | None = None
) -> Verification:
    return Verification(
        path=Path(bundle.label),
        plan=bundle.experiment.plan,
        signer=bundle.signer,
        cells=list(bundle.cells.values()),
        as_expected=bundle.as_expected,
        sums_digest=bundle.sums_digest,
        rerun_of=bundle.release.rerun_of,
        compared=bundle.compared,
        snapshots=bundle.path_snapshots,
        full=bundle.full,
        rules=bundle.experiment.rules.number,
        ignored=bundle.ignored,
        warnings=[*warnings, *bundle_warnings(bundle)],
        distributions=bundle.distributions,
        platform=bundle.platform,
        in_toto=in_toto,
    )
