import hashlib
import io
import json
import tarfile

from samerun.sources.cargo_workspaces import Crate
from support.index import LoopbackIndex


class LoopbackRegistry(LoopbackIndex):
    """A sparse registry of crates. `home` is a CARGO_HOME whose settings make it the default."""

    def __init__(self, folder):
        super().__init__(folder)
        self.entries = {}
        self.home = folder / "home"
        self.home.mkdir()
        (self.home / "config.toml").write_text(
            '[source.crates-io]\nreplace-with = "mirror"\n'
            f'[source.mirror]\nregistry = "sparse+{self.url}"\n[net]\nretry = 0\n'
        )

    def publish(self, name, version, requires=None, files=None, optional=False, **entry):
        """Add a release. `entry` has further fields for the index, such as `yanked`."""
        requires = requires or {}
        manifest = f'[package]\nname = "{name}"\nversion = "{version}"\nlicense = "MIT"\n'
        manifest += "[dependencies]\n" + "".join(f'{k} = "{v}"\n' for k, v in requires.items())
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as tar:
            for path, text in ({"Cargo.toml": manifest, "src/lib.rs": ""} | (files or {})).items():
                member = tarfile.TarInfo(f"{name}-{version}/{path}")
                member.size = len(text)
                tar.addfile(member, io.BytesIO(text.encode()))
        crate = Crate(name, version, hashlib.sha256(packed.getvalue()).hexdigest())
        (self.folder / crate.file).write_bytes(packed.getvalue())
        usual = {"features": [], "optional": optional, "default_features": True, "kind": "normal"}
        deps = [{"name": key, "req": value} | usual for key, value in requires.items()]
        listed = {"name": name, "vers": version, "deps": deps, "cksum": crate.sha256}
        self.entries.setdefault(name, []).append(listed | {"features": {}} | entry)
        return crate

    def answer(self, handler):
        name, body = handler.path.rpartition("/")[2], None
        if name == "config.json":
            body = json.dumps({"dl": self.url + "{crate}-{version}.crate"}).encode()
        elif name in self.entries:
            body = "\n".join(map(json.dumps, self.entries[name])).encode()
        elif (self.folder / name).is_file():
            body = (self.folder / name).read_bytes()
        handler.send_response(404 if body is None else 200)
        handler.send_header("Content-Length", str(len(body or b"")))
        handler.end_headers()
        handler.wfile.write(body or b"")


def cargo_lock(*crates, source="registry+https://registry.example.org/index"):
    text = "version = 4\n"
    for name, version, sha256 in crates:
        text += f'[[package]]\nname = "{name}"\nversion = "{version}"\n'
        text += f'source = "{source}"\nchecksum = "{sha256}"\n'
    return text


def cargo_toml(name="own", rest=""):
    return f'[package]\nname = "{name}"\nversion = "1.0.0"\nedition = "2021"\n{rest}\n'
