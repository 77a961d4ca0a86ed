"""Create a file that no other user can read, such as a private key."""

import os
import sys
from pathlib import Path
from typing import BinaryIO

if sys.platform == "win32":
    import msvcrt

    import win32api
    import win32file
    import win32security

    from samerun.host.windows_errors import as_os_errors

    def create_private(path: Path) -> BinaryIO:
        """Windows ignores a mode, and would give the file the access rights of its folder."""
        with as_os_errors(path):
            handle = win32file.CreateFileW(
                str(path), win32file.GENERIC_WRITE, 0, _only_for_user(), win32file.CREATE_NEW, 0
            )
        return open(msvcrt.open_osfhandle(handle.Detach(), os.O_NOINHERIT), "wb")

    def _only_for_user() -> object:
        token = win32security.OpenProcessToken(
            win32api.GetCurrentProcess(), win32security.TOKEN_QUERY
        )
        user, _ = win32security.GetTokenInformation(token, win32security.TokenUser)
        # Protected from what the folder passes on, and with one entry: all access for the user.
        rights = f"D:P(A;;FA;;;{win32security.ConvertSidToStringSid(user)})"
        attributes = win32security.SECURITY_ATTRIBUTES()
        attributes.bInheritHandle = False
        attributes.SECURITY_DESCRIPTOR = (
            win32security.ConvertStringSecurityDescriptorToSecurityDescriptor(
                rights, win32security.SDDL_REVISION_1
            )
        )
        return attributes

else:

    def create_private(path: Path) -> BinaryIO:
        """Create the file, and open it for writing. Raises `FileExistsError`."""
        return open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb")
