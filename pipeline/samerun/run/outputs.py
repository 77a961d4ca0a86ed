"""Pick a check's declared outputs from what its cell left in /out."""

from collections.abc import Sequence

from samerun.core.formats import sealing
from samerun.core.formats.digests import as_digest
from samerun.core.formats.document import Malformed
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
