"""Where pip, conda and cargo differ between hosts, in their settings and in their files."""

import os
import ssl
import sys

import certifi

_IS_WINDOWS = sys.platform == "win32"

# The folders of conda's settings for all users, from the lowest rank to the highest.
CONDA_SETTINGS = ["C:/ProgramData/conda"] if _IS_WINDOWS else ["/etc/conda", "/var/lib/conda"]
# Where a conda package has its programs, and how their names end.
CONDA_PROGRAMS, PROGRAM_SUFFIX = ("Library/bin", ".exe") if _IS_WINDOWS else ("bin", "")

# Windows can neither replace nor remove a file that another run has mapped into its memory.
CAN_REPLACE_MAPPED_FILES = not _IS_WINDOWS


def bundle_of_system() -> str | None:
    """The file of the authorities that the system trusts. macOS and Windows have a store."""
    path = ssl.get_default_verify_paths().openssl_cafile
    return path if sys.platform not in ("darwin", "win32") and os.path.isfile(path) else None


def authorities_that_python_lacks() -> str | None:
    """The file of the public authorities, unless Python knows them or the user has chosen others.

    The Python of python.org knows none on macOS, and Windows lists one only after its first use.
    """
    is_chosen = os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")
    return certifi.where() if sys.platform in ("darwin", "win32") and not is_chosen else None


def root_folder() -> str:
    """A working folder that no project can be, or lie above. On Windows, one may be a drive."""
    return os.environ.get("SYSTEMDRIVE", "C:") + "\\" if _IS_WINDOWS else "/"
