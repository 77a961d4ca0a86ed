"""Guess which project on an index brings a module, and notice a missing one in a log."""

import re
import sys
from collections.abc import Collection, Sequence

from packaging.utils import canonicalize_name

from samerun.core.rules.missing import plan_line

# Well-known modules whose project has another name.
_PROJECTS = {
    "_pytest": "pytest",
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "Crypto": "pycryptodome",
    "cv2": "opencv-python",
    "dateutil": "python-dateutil",
    "dns": "dnspython",
    "dotenv": "python-dotenv",
    "git": "gitpython",
    "jwt": "pyjwt",
    "OpenSSL": "pyopenssl",
    "PIL": "pillow",
    "pkg_resources": "setuptools",
    "rest_framework": "djangorestframework",
    "serial": "pyserial",
    "sklearn": "scikit-learn",
    "socks": "pysocks",
    "xdist": "pytest-xdist",
    "yaml": "pyyaml",
    "zmq": "pyzmq",
}
_MISSING = re.compile(r"ModuleNotFoundError: No module named '(\w{1,80})'")


def project_of(module: str) -> str:
    """The name that the project of a top-level module most likely has."""
    return _PROJECTS.get(module) or canonicalize_name(module)


def brings(project: str, module: str) -> bool:
    """Whether the project's name suggests that it has this top-level module."""
    name, guess = canonicalize_name(project), project_of(module)
    return name in (guess, f"py{guess}", f"python-{guess}", f"{guess}-binary", f"{guess}-py")


def missing_modules(log: str, requirements: Sequence[str], own: Collection[str]) -> str | None:
    """Name the modules that `log` shows to be missing, with the plan's new `requirements` line.

    `own` are names in the cell's own folder, which no package would bring.
    """
    found = dict.fromkeys(_MISSING.findall(log))
    names = [each for each in found if each not in own and each not in sys.stdlib_module_names][:8]
    if not names:
        return None
    line = plan_line("requirements", [*requirements, *map(project_of, names)])
    return (
        f"the image lacks the module {', '.join(names)}. Check that the package has this name, put "
        f"this at the top of the plan, and run `samerun lock`: {line}"
    )
