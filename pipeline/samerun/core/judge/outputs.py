"""Pick a check's declared outputs and scores from what its cell left in /out.

A `partial` run may have left out the test that writes one of them, and so need not have it.
"""

from samerun.core.formats import bundle_paths, sealing
from samerun.core.formats.digests import as_digest
from samerun.core.formats.document import Malformed
from samerun.core.judge.evidence import Evidence
from samerun.core.judge.scores import Scores, read_scores


def declared_outputs(evidence: Evidence) -> dict[str, str]:
    """The digest of each declared output file, by its path from /out.

    Raises `Malformed` if an output is missing, is a link, or has a name that a bundle cannot hold.
    """
    outputs: dict[str, str] = {}
    for name in evidence.identity.outputs:
        for path in evidence.unnameable:
            if _is_within(path, f"out/{name}"):
                raise Malformed(f"the declared output {path[:80]!a} has a name that cannot be kept")
        found = [path for path in evidence.outputs if _is_within(path, name)]
        if not (found or evidence.identity.partial):
            spelling = _other_spelling(name, evidence)
            raise Malformed(f"it did not write the declared output /out/{name}{spelling}")
        for path in found:
            if not (sha256 := evidence.outputs[path]):
                raise Malformed(f"the declared output /out/{path} is a link")
            outputs[path] = as_digest(sha256)
    try:
        for path in outputs:
            sealing.check_entry_name(path)
        sealing.check_distinct(outputs)
    except Malformed as error:
        raise Malformed(f"no bundle could hold its declared outputs: {error}") from None
    return outputs


def declared_scores(evidence: Evidence) -> Scores | None:
    """The cell's scores, if the check declares any. Raises `Malformed` if one is unusable."""
    if not evidence.identity.scores:
        return None
    try:
        if evidence.scores is None:
            raise Malformed("it is not a file")
        return read_scores(evidence.scores, evidence.identity.scores)
    except Malformed as error:
        if evidence.identity.partial:
            return None
        raise Malformed(f"/out/{bundle_paths.SCORES}: {error}") from None


def _is_within(path: str, name: str) -> bool:
    return f"{path}/".startswith(f"{name}/")


def _other_spelling(name: str, evidence: Evidence) -> str:
    for path in evidence.outputs:
        if _is_within(sealing.nfc(path).casefold(), sealing.nfc(name).casefold()):
            return f", spelled {name!a}; it wrote {path!a}"
    return ""
