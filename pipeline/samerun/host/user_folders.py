"""Where each host keeps a user's files for samerun."""

from pathlib import Path

from platformdirs import PlatformDirs

_FOLDERS = PlatformDirs("samerun", appauthor=False)  # or Windows would get samerun\samerun


def data_folder() -> Path:
    """The folder of the personal key and of the user's approvals."""
    return _FOLDERS.user_data_path


def default_cache_folder() -> Path:
    return _FOLDERS.user_cache_path
