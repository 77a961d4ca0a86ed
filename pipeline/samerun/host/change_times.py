"""When a file last changed in any way. Unlike its modification time, tools do not set this back."""

import os
import sys
from pathlib import Path

if sys.platform == "win32":
    from datetime import UTC, datetime, timedelta

    import win32file

    from samerun.host.windows_errors import as_os_errors

    _EPOCH = datetime.fromtimestamp(0, UTC)
    _READ_ATTRIBUTES = 0x80
    _SHARE_ALL = (
        win32file.FILE_SHARE_READ | win32file.FILE_SHARE_WRITE | win32file.FILE_SHARE_DELETE
    )
    _ANY_KIND = win32file.FILE_FLAG_BACKUP_SEMANTICS | win32file.FILE_FLAG_OPEN_REPARSE_POINT

    def changed_ns(path: str | Path, status: os.stat_result) -> int:
        """Here `st_ctime` is when the file was created, so Windows itself is asked."""
        with as_os_errors(path):
            handle = win32file.CreateFileW(
                str(path), _READ_ATTRIBUTES, _SHARE_ALL, None, win32file.OPEN_EXISTING, _ANY_KIND
            )
            times = win32file.GetFileInformationByHandleEx(handle, win32file.FileBasicInfo)
        changed: int = (times["ChangeTime"] - _EPOCH) // timedelta(microseconds=1) * 1000
        if changed > 0:
            return changed
        return max(status.st_mtime_ns, status.st_ctime_ns)  # FAT keeps no change time

else:

    def changed_ns(path: str | Path, status: os.stat_result) -> int:
        """The change time of the file at `path`, whose `lstat` is `status`."""
        return status.st_ctime_ns
