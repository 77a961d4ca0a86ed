"""Pick a check's declared outputs and scores from what its cell left in /out."""

from collections.abc import Sequence

from samerun.core.formats import bundle_paths, sealing
from samerun.core.formats.digests import as_digest
from samerun.core.formats.document import Malformed
from samerun.core.formats.verdict import Identity
from samerun.core.rules.scores import MAX_SCORES_BYTES, Scores, read_scores
from samerun.runtime.sandbox import JobResult
from samerun.store.tree import File, found_in


def declared_outputs(declared: Sequence[str], result: JobResult, partial: bool) -> dict[str, str]:
    """The digest of each declared output file, by its path from /out.

    Raises `Malformed` if an output is missing, is a link, or has a name that a bundle cannot hold.
    A `partial` run may have left out the test that writes an output, and so need not have it.
    """
    written = found_in("out", result.files)
    outputs: dict[str, str] = {}
    for name in declared:
        for path in result.unnameable:
            if f"{path}/".startswith(f"out/{name}/"):
                raise Malformed(f"the declared output {path[:80]!a} has a name that cannot be kept")
        found = {path: node for path, node in written.items() if f"{path}/".startswith(f"{name}/")}
        if not (found or partial):
            wanted = sealing.nfc(f"{name}/").casefold()
            alike = (
                path for path in written if sealing.nfc(f"{path}/").casefold().startswith(wanted)
            )
            spelling = next((f", spelled {name!a}; it wrote {path!a}" for path in alike), "")
            raise Malformed(f"it did not write the declared output /out/{name}{spelling}")
        for path, node in found.items():
            if not isinstance(node, File):
                raise Malformed(f"the declared output /out/{path} is a link")
            outputs[path] = as_digest(node.sha256)
    try:
        for path in outputs:
            sealing.check_entry_name(path)
        sealing.check_distinct(outputs)
    except Malformed as error:
        raise Malformed(f"no bundle could hold its declared outputs: {error}") from None
    return outputs


def declared_scores(identity: Identity, result: JobResult) -> Scores | None:
    """The cell's scores, if the check declares any. Raises `Malformed` if one is unusable.

    A `partial` run need not have them, as it need not have the other outputs.
    """
    path = f"out/{bundle_paths.SCORES}"
    if not identity.scores:
        return None
    try:
        if not isinstance(file := result.files.get(path), File):
            raise Malformed("it is not a file")
        return read_scores(file.tail(MAX_SCORES_BYTES + 1), identity.scores)
    except Malformed as error:
        if identity.partial:
            return None
        raise Malformed(f"/{path}: {error}") from None
