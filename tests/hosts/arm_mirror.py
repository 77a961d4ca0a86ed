"""The only server that the Arm machine can reach: a relay to this machine's own mirrors.

`/simple` is an index for pip, and `/conda-forge` is a channel. The channel has a stand-in for each
program of an image that conda's mirror lacks for Arm.
"""

import html
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote

import httpx2

from hosts import arm_stand_ins
from samerun.fetch.client import Client
from samerun.fetch.conda_settings import conda_mirror
from samerun.fetch.index import Index
from samerun.fetch.pip_settings import pip_mirror
from support.two_platforms import ARM


class Mirror:
    """What the relay serves. `debian` is the Arm root that the stand-ins are made of."""

    def __init__(self, debian):
        self._conda = Client(conda_mirror())
        self._index = Index(Client(pip_mirror()), print)
        self._addresses = {}  # of the files that a page has listed, by name
        self._own = {}  # by path
        self.stand_ins = []
        self.port = None

        listing = json.loads(self._from_conda(f"{ARM}/repodata.json"))
        entries = [*listing["packages"].values(), *listing["packages.conda"].values()]
        served = {entry["name"] for entry in entries}
        for name in arm_stand_ins.NAMES:
            if name not in served:
                file, content, entry = arm_stand_ins.make_stand_in(name, debian)
                listing["packages"][file] = entry
                self._own[f"{ARM}/{file}"] = content
                self.stand_ins.append(name)
        self._own[f"{ARM}/repodata.json"] = json.dumps(listing).encode()

    def variables(self, address):
        """The settings that lead pip and conda here, for a machine that calls this `address`."""
        return {
            "PIP_INDEX_URL": f"http://{address}/simple",
            "PIP_EXTRA_INDEX_URL": "",
            "PIP_FIND_LINKS": "",
            "CONDA_CHANNELS": f"http://{address}/conda-forge",
        }

    def read(self, path):
        """The bytes at `path`, or None."""
        part, _, rest = unquote(path).strip("/").partition("/")
        if part == "simple":
            return self._page(rest)
        if part == "files" and rest in self._addresses:
            return _get(self._index.client, self._addresses[rest])
        if part != "conda-forge":
            return None
        if rest in self._own:
            return self._own[rest]
        if self.stand_ins and rest.startswith(f"{ARM}/repodata"):
            return None  # other forms of the index, which would lack the stand-ins
        return self._from_conda(rest)

    def _from_conda(self, path):
        return _get(self._conda, f"{self._conda.mirror.urls[0]}/{path}")

    def _page(self, project):
        lines = []
        for location in self._index.locations(project):
            for link in self._index.page(location):
                self._addresses[link.filename] = link.url_without_fragment
                address = f"/files/{quote(link.filename)}"
                if sha256 := (link.hash_option or {}).get("sha256"):
                    address += f"#sha256={sha256[0]}"
                facts = f'data-requires-python="{html.escape(link.requires_python or "")}"'
                if link.is_yanked:
                    facts += " data-yanked"
                lines.append(f'<a href="{address}" {facts}>{html.escape(link.filename)}</a>')
        return "\n".join(["<html>", *lines, "</html>"]).encode()


def _get(client, url):
    return client.get(url, httpx2.Response.read)


@contextmanager
def serving(mirror):
    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            content = mirror.read(self.path)
            self.send_response(404 if content is None else 200)
            self.send_header("Content-Length", str(len(content or b"")))
            if self.path.startswith("/simple/"):
                self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(content or b"")

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        mirror.port = server.server_port
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield mirror
        finally:
            server.shutdown()
