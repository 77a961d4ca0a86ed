"""The files that sealing (signing) adds to a bundle, and the limits on names and sizes."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from samerun.core.formats.digests import SHA256_PATTERN, sha256_of
from samerun.core.formats.document import Malformed, check_path

SUMS = "SHA256SUMS"
SIGNATURE = "SHA256SUMS.sig"
README = "README.md"
REPORT = "report.html"
SBOM = "sbom.cdx.json"  # in an image's folder

ATTESTATIONS = "attestations"
RELEASE = f"{ATTESTATIONS}/release.intoto.json"
LAYOUT = f"{ATTESTATIONS}/root.layout"
# Only where the signer has no key file, so that a throw-away key signs the statements.
SIGNER = f"{ATTESTATIONS}/signer.json"
SEALING_KEY = f"{ATTESTATIONS}/sealing-key.pub"
INSPECTION = "samerun-inspection"

MAX_ENTRIES = 250_000
MAX_UNPACKED_BYTES = 32 * 2**30
MAX_DOCUMENT_BYTES = 64 * 2**20
MAX_SIGNATURE_BYTES = 2**20
MAX_NAME_BYTES = 1024
MAX_FOLDER_DEPTH = 64

# Files that macOS, Windows and in-toto-verify leave in a folder, which `verify` ignores. The
# patterns also go into the signed layout, so they use the syntax of in-toto's rules.
CLUTTER = (
    *(f"{start}{name}" for name in (".DS_Store", "Thumbs.db") for start in ("", "*/")),
    "__MACOSX/*",
    f"{INSPECTION}.link",
)

_SUMS_LINE = re.compile(f"({SHA256_PATTERN})  (.+)")


def statement_path(kind: str, folder: str) -> str:
    """The path of a statement about one of the bundle's folders, such as a cell's.

    The file name holds a simplified form of the folder's, so a hash is added to keep it unique.
    """
    words = re.sub(r"[^A-Za-z0-9_.]+", "-", folder.partition("/")[2])[:100]
    short = sha256_of(folder.encode())[:12]
    return f"{ATTESTATIONS}/{kind}-{words}-{short}.intoto.json"


def nfc(name: str) -> str:
    """Normalise a name to Unicode NFC, since macOS may return file names in another form."""
    return unicodedata.normalize("NFC", name)


def is_clutter(name: str) -> bool:
    """Whether `name` is a file that other software leaves behind, such as `.DS_Store`."""
    return any(fnmatchcase(name, pattern) for pattern in CLUTTER)


def check_entry_name(name: str) -> None:
    """Raise Malformed if a name in a bundle is too long, too deep or unsafe to unpack."""
    if len(name.encode(errors="replace")) > MAX_NAME_BYTES:
        raise Malformed(f"the name {name[:60]!r}... is longer than {MAX_NAME_BYTES} bytes")
    if name.startswith("/") or name[1:3] == ":/":
        raise Malformed(f"{name!r} is an absolute name")
    if "\\" in name:
        raise Malformed(f"{name!r} holds a backslash, which is a path separator on Windows")
    if name.count("/") > MAX_FOLDER_DEPTH:
        raise Malformed(f"{name!r} is nested more than {MAX_FOLDER_DEPTH} folders deep")
    try:
        check_path(name)
    except ValueError as error:
        raise Malformed(str(error)) from None


def check_distinct(names: Iterable[str]) -> None:
    """Raise Malformed if two names would collide on some file system, or there are too many.

    For example, `a` collides with `A`, and with `a/b`. In `names`, a folder's name ends in a slash.
    """
    taken: dict[str, tuple[str, bool]] = {}
    for given in names:
        name, is_folder = given.removesuffix("/"), given.endswith("/")
        while name:
            entry = (nfc(name), is_folder)
            folded = nfc(entry[0].casefold())
            if twin := taken.get(folded):
                if is_folder and twin == entry:
                    break
                raise Malformed(f"{twin[0]!r} and {name!r} are two entries of one name")
            taken[folded] = entry
            name, is_folder = name.rpartition("/")[0], True
        if len(taken) > MAX_ENTRIES:
            raise Malformed(f"it has more than {MAX_ENTRIES:,} files and folders")


def encode_sums(sums: Mapping[str, str]) -> bytes:
    """Format the contents of `SHA256SUMS`, given each path's SHA-256."""
    return "".join(f"{sums[path]}  {path}\n" for path in sorted(sums)).encode()


def parse_sums(data: bytes) -> dict[str, str]:
    """Parse `SHA256SUMS` into each path's SHA-256, or raise Malformed.

    It accepts only lines like those of `encode_sums`, which `sha256sum --strict` reads the same
    way.
    """
    if data.count(b"\n") > MAX_ENTRIES:
        raise Malformed(f"it has more than {MAX_ENTRIES:,} lines")
    *lines, rest = data.decode(errors="surrogateescape").split("\n")
    if rest:
        raise Malformed("its last line does not end with a line feed")
    sums: dict[str, str] = {}
    for number, line in enumerate(lines, 1):
        found = _SUMS_LINE.fullmatch(line)
        if not found:
            raise Malformed(f"line {number} is not a SHA-256, two spaces and a name")
        sha256, path = found.groups()
        check_entry_name(path)
        if path in sums:
            raise Malformed(f"{path!r} is listed twice")
        sums[path] = sha256
    return sums
