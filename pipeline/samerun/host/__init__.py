"""All that differs between Linux, macOS and Windows, as the machine that samerun runs on."""

import os
import sys

if sys.platform == "win32":
    # Or Windows would start a `git.exe` of the current folder, which may be an unpacked bundle.
    os.environ["NODEFAULTCURRENTDIRECTORYINEXEPATH"] = "1"
