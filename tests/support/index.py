import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from packaging.utils import canonicalize_name


class LoopbackIndex:
    """A simple index (PEP 503) of the files in a folder.

    `requests` logs every path. `interfere(handler)` may answer first, and returns True if it did.
    """

    def __init__(self, folder):
        self.folder = folder
        self.requests = []
        self.interfere = lambda handler: False
        self.states_hashes = True
        self.yanked = set()
        self.uploaded = {}  # by file name. With any, it answers in JSON (PEP 700)
        self.default_upload = None  # for the other files. It also turns JSON on
        folder.mkdir(parents=True, exist_ok=True)
        index = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                index.requests.append(self.path)
                if not index.interfere(self):
                    index.answer(self)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.socket.listen(128)  # a connection past the usual 5 would wait for a second
        self.url = f"http://127.0.0.1:{self._server.server_port}/index/"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def answer(self, handler):
        kind, name = handler.path.strip("/").split("/")[-2:]
        has_dates = self.uploaded or self.default_upload
        if kind == "files" and (self.folder / name).is_file():
            body, content_type = (self.folder / name).read_bytes(), "application/octet-stream"
        elif kind == "index" and has_dates and (files := self._files_of(name)):
            listed = [
                {"filename": each.name, "url": f"../../files/{each.name}", "hashes": {}}
                | {"upload-time": self.uploaded.get(each.name, self.default_upload)}
                for each in files
            ]
            body = json.dumps({"files": listed}).encode()
            content_type = "application/vnd.pypi.simple.v1+json"
        elif kind == "index" and (page := self.page(name)):
            body, content_type = page, "text/html"
        else:
            return handler.send_error(404)
        handler.send_response(200)
        handler.send_header("Content-Type", content_type)
        handler.send_header("Content-Length", str(len(body)))
        handler.end_headers()
        return handler.wfile.write(body)

    def page(self, project):
        return "".join(map(self._link, self._files_of(project))).encode()

    def _files_of(self, project):
        files = sorted(self.folder.iterdir())
        return [file for file in files if canonicalize_name(file.name.split("-")[0]) == project]

    def _link(self, file):
        digest = f"#sha256={hashlib.sha256(file.read_bytes()).hexdigest()}" * self.states_hashes
        yanked = ' data-yanked="broken"' * (file.name in self.yanked)
        return f'<a href="../../files/{file.name}{digest}"{yanked}>{file.name}</a>\n'
