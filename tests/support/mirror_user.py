"""A user with an empty home, whose pip, conda, Git and samerun see only the test's servers."""

import hashlib
import json
import os
import re
import sys
from pathlib import Path
from urllib.parse import urlsplit

import samerun
from support.network import PORTS, Network
from support.small_projects import ANY_CHECK, HEAD
from support.wheels import make_wheel

GREETER = '[snapshots.one]\npypi = "greeter==1.0"\n'
NOT_FOUND = (404, b"", {})
SERVER, PROXY, OTHER_PROXY = (f"127.0.0.1:{port}" for port in PORTS)


def conda_records(subdir):
    """By file name: just enough packages to lock an image. None of them can be downloaded."""
    named = dict.fromkeys(["bash", "coreutils", "grep", "less", "sed", "libstdcxx", "tzcode"], "1")
    named |= {"python": "3.11.0", "sysroot_linux-64": "2.28", "sysroot_linux-aarch64": "2.28"}
    return {
        f"{name}-{version}-0_cpython.conda": {
            "name": name,
            "version": version,
            "build": "0_cpython",
            "build_number": 0,
            "depends": ["tzdata"] if name == "python" else [],
            "subdir": subdir,
            "size": 1,
            "sha256": hashlib.sha256(name.encode()).hexdigest(),
        }
        for name, version in ({"tzdata": "2025"} if subdir == "noarch" else named).items()
    }


def repodata(subdir):
    listing = {"info": {"subdir": subdir}, "packages": {}, "packages.conda": conda_records(subdir)}
    return json.dumps(listing).encode()


class User:
    """Every server has the index and the channel, below any path. So do the folders in `local`."""

    def __init__(self, root, certificates, isolate):
        self.root, self.home, self.folder = root, root / "home", root / "project"
        self.local = root / "local"
        self.wheel = make_wheel(self.local / "wheels", "greeter", "1.0")
        for subdir in ("noarch", "linux-64", "linux-aarch64"):
            self.write(self.local / "conda-forge" / subdir / "repodata.json", repodata(subdir))
        self.certificates = certificates
        self.network = Network(certificates, isolate, self.answer)
        self.write(self.folder / "samerun.toml", "\n".join([HEAD, GREETER, ANY_CHECK]))
        self.home.mkdir()
        self.environment = {
            "PATH": os.environ["PATH"],
            "HOME": self.home,
            "PYTHONPATH": Path(samerun.__file__).parent.parent,
            "SAMERUN_CACHE": root / "cache",
            "PIP_DISABLE_PIP_VERSION_CHECK": 1,
            "PIP_RETRIES": 0,
            "CONDA_REMOTE_MAX_RETRIES": 0,
        }

    def write(self, path, content):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def configure(self, settings):
        """A key that starts with ~/ or ./ is a file, and any other is a variable.

        A value may name <root>, or one of the certificates, such as <ca>.
        """
        places = vars(self.certificates) | {"root": self.root}
        for key, value in settings.items():
            text = re.sub(r"<(\w+)>", lambda found: str(places[found[1]]), value)
            if folder := {"~/": self.home, "./": self.folder}.get(key[:2]):
                self.write(folder / key[2:], text)
            else:
                self.environment[key] = text

    def answer(self, request):
        *_, folder, name = ["", *urlsplit(request.url).path.split("/")]
        if name == "repodata.json":
            return 200, repodata(folder), {"Content-Type": "application/json"}
        if name == self.wheel.name:
            return 200, self.wheel.read_bytes(), {}
        if (folder, name) == ("greeter", ""):
            page = f'<a href="{self.wheel.name}">{self.wheel.name}</a>'
            return 200, page.encode(), {"Content-Type": "text/html"}
        return NOT_FOUND

    def run(self, *command, **variables):
        return self.network.run(command, self.folder, self.environment | variables)

    def lock(self, *options):
        done = self.run(sys.executable, "-P", "-m", "samerun", "lock", *options)
        assert "Traceback" not in done.stdout, done.stdout
        return done

    def pip(self):
        command = ["download", "--no-cache-dir", "--no-input", "-d", self.root / "got", "greeter"]
        return self.run(sys.executable, "-P", "-m", "pip", *command)

    def routes(self, ending):
        """How the last command asked for files whose names end so: proxy, URL, certificate."""
        return {
            (each.via, each.url.removesuffix(ending), each.client_certificate)
            for each in self.network.seen
            if each.url.endswith(ending)
        }
