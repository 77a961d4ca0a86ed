"""The most that an audit reads of one archive."""

MAX_ENTRIES = 200_000  # files and folders
MAX_UNPACKED_BYTES = 2 * 2**30
MAX_RATIO = 100  # of unpacked to packed bytes
BYTES_AT_ANY_RATIO = 2**27
MAX_NAME_BYTES = 1024
MAX_LISTING_BYTES = 32 * 2**20  # a ZIP's directory, all of a tar's extended headers, or a RECORD
MAX_HEADER_BYTES = 2**16  # one extended header of a tar
MAX_PADDING_BYTES = 2**24  # the zeros after a tar's last entry
MAX_METADATA_BYTES = 2**22  # a larger file is compared only by its hash
MAX_DECODER_BYTES = 2**27  # the memory that xz may ask for
MAX_LINK_STEPS = 2**20  # parts of paths that are followed, for all links together


class PastLimits(Exception):
    """An error for an archive that is too large to audit. The message gives only the cause."""


def check_totals(entries: int, unpacked_bytes: int = 0) -> None:
    """Raise PastLimits if an archive has too many entries, or too much in them."""
    if entries > MAX_ENTRIES:
        raise PastLimits(f"it has more than {MAX_ENTRIES:,} files and folders")
    if unpacked_bytes > MAX_UNPACKED_BYTES:
        raise PastLimits(f"it unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB")


def check_ratio(unpacked_bytes: int, packed_bytes: int) -> None:
    """Raise PastLimits for a small archive that would take long to unpack."""
    if unpacked_bytes > max(BYTES_AT_ANY_RATIO, MAX_RATIO * packed_bytes):
        raise PastLimits(f"it unpacks to more than {MAX_RATIO} times its size")
