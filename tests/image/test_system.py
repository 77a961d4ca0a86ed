"""What Python expects of an ordinary Linux, and what a cell says when a program is missing."""

import json

import pytest

from support.small_projects import HEAD

PROBES = {
    "find_library": "from ctypes import CDLL, util\n"
    "for name in 'c m z ssl sqlite3 pthread'.split(): CDLL(util.find_library(name) or 1 / 0)\n"
    "assert util.find_library('absent') is None",
    "services": "from socket import *\n"
    "assert (getservbyname('postgresql'), getservbyport(993)) == (5432, 'imaps')\n"
    "assert (getservbyname('ntp', 'udp'), getprotobyname('gre')) == (123, 47)",
    "mime": "from mimetypes import guess_type as g\n"
    "assert g('a.docx')[0].endswith('.document') and g('a.woff2')[0] == 'font/woff2'\n"
    "assert g('a.js')[0] == 'text/javascript'",
    "variables": "import os\n"
    "names = {*os.environ} - {'XML_CATALOG_FILES', 'xml_catalog_files_libxml2', 'PWD'}\n"
    "names.remove('__TOX_ENVIRONMENT_VARIABLE_ORIGINAL_CI')\n"
    "assert names == {'HOME', 'LANG', 'PATH', 'PYTHONHASHSEED', 'TZ'}, names",
    "iconv": "import ctypes, subprocess\n"
    "assert ctypes.CDLL('libc.so.6').iconv_open(b'KOI8-R', b'SHIFT_JIS') != -1\n"
    "assert subprocess.check_output('printf é | iconv -t LATIN1', shell=True) == b'\\xe9'",
    "activation": "import os\n"
    "assert 'etc/xml/catalog' in os.environ['XML_CATALOG_FILES']\n"
    "assert not {'CONDA_PREFIX', 'SHLVL'} & {*os.environ}",
    "order": "import importlib.metadata as m, os, site\n"
    "assert (names := os.listdir(site.getsitepackages()[0])) == sorted(names)\n"
    "found = [each.dist.name for each in m.entry_points(group='console_scripts')]\n"
    "assert found == sorted(found, key=str.lower) and len(set(found)) > 2, found",
    "times": "import os, pytest\n"
    "folders = ['/src', '/venv/lib', '/usr/lib', '/usr/share/zoneinfo', *pytest.__path__]\n"
    "assert {os.stat(each).st_mtime for each in folders} == {946684800}",
}
MISSING = {
    "tar": (["sh", "-c", "tar --version"], '"tar"]'),
    "git": (["python", "-c", "import subprocess; subprocess.run(['git'])"], '"git"]'),
    "libGL": (["python", "-c", "import ctypes; ctypes.CDLL('libGL.so.1')"], '"libgl"]'),
    "frobnicate": (["frobnicate"], "to the plan's `programs`."),
    "find": (["sh", "-c", "for each in $(find .); do false; done"], '"findutils"]'),
}


@pytest.mark.container
def test_the_system(project, runtime):
    commands = {name: ["python", "-c", code] for name, code in PROBES.items()}
    commands |= {name: command for name, (command, _) in MISSING.items()}
    project.plan(
        HEAD,
        'requirements = ["pytest==8.3.5", "pygments"]\nprograms = ["libxml2<2.14"]',
        'snapshots.s.pypi = "greeter==1.0"',
        *(f"checks.{name}.command = {json.dumps(each)}" for name, each in commands.items()),
        '[checks.own]\nenv.XML_CATALOG_FILES = "mine"',
        'command = ["sh", "-c", "test \\"$XML_CATALOG_FILES\\" = mine"]',
    )
    done = project.samerun("run", "--json", "--runtime", runtime, status=2)
    cells = {cell["check"]: cell for cell in done.json["cells"]}
    failed = [name for name in (*PROBES, "own") if cells[name]["status"] != "as-expected"]
    assert not failed, [project.result(cells[name], "log.txt").read_text() for name in failed]
    for name, (_, advice) in MISSING.items():
        warning, *others = cells[name]["warnings"]
        assert [other.endswith("git = true") for other in others] == (
            [True] if name == "git" else []
        )
        assert warning.startswith(f"the image lacks {name}.") and warning.endswith(advice)
        assert warning in done.err
    assert "passed without find" in cells["find"]["error"]
    assert cells["git"]["warnings"][0].endswith('programs = ["libxml2<2.14", "git"]')
