"""Load images into an engine, and keep track of those that this cache loaded."""

import json
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path

import docker
from docker.errors import APIError, DockerException, NotFound

from samerun.core.formats.digests import as_sha256, sha256_of
from samerun.image.oci import Image, archive_chunks
from samerun.runtime.connection import engine_errors
from samerun.runtime.protocol import RuntimeName
from samerun.store.atomic import write_text
from samerun.store.cache import Cache
from samerun.store.eviction import Entry
from samerun.store.stamps import mark_used

_EVICTION_SECONDS = 30  # for one call; other runs wait while the cache is being trimmed


class EngineImages:
    """The images in one engine, as entries of the cache.

    An image that this cache loaded has a stamp there, with its ids and the sizes of its layers.
    Any other image is the user's own or another cache's, and is never removed.
    """

    def __init__(self, name: RuntimeName, api: docker.APIClient, cache: Cache) -> None:
        self._name = name
        self._api = api
        self._cache = cache

    def load(self, image: Image) -> str:
        """Load the image unless the engine has it, and return the engine's id for it."""
        # Look up by digest, since a tag could name any image. Docker's classic store uses the
        # config's digest as the id, and the containerd store uses the manifest's.
        ids, name = [image.config_digest, image.digest], as_sha256(image.config_digest)
        stamp = self._cache.hold(self._name, name).with_suffix(".stamp")
        with self._cache.lock(f"image-{name}"):
            with engine_errors(self._name, "look for an image"):
                if image_id := self._find(ids):
                    if stamp.exists():
                        mark_used(stamp)
                    return image_id
                sizes = _stored_sizes(image, self._api.info().get("Driver") == "vfs")
            write_text(stamp, json.dumps({"ids": ids, "sizes": sizes}))
            self._cache.grew(sum(sizes.values()))
            with engine_errors(self._name, "load an image"):
                for event in self._api.load_image(archive_chunks(image)):
                    if "error" in event:
                        raise DockerException(event["error"])
                if image_id := self._find(ids):
                    return image_id
                raise DockerException(f"it does not know {image.digest} after loading it")

    def entries(self) -> list[Entry]:
        """The images that this cache loaded, and that the engine still has."""
        self._api.timeout = _EVICTION_SECONDS
        with engine_errors(self._name, "list images"):
            present = {image["Id"]: image["Size"] for image in self._api.images()}
        entries = []
        for stamp in self._cache.root.glob(f"{self._name}/*.stamp"):
            with suppress(FileNotFoundError, ValueError):
                record = json.loads(stamp.read_bytes() or "{}")
                for image_id in present.keys() & record.get("ids", [f"sha256:{stamp.stem}"]):
                    sizes = record.get("sizes", {image_id: present[image_id]})
                    entries.append(
                        Entry(
                            f"{self._name}/{stamp.stem}",
                            stamp.stat().st_mtime,
                            {f"{self._name}/{piece}": size for piece, size in sizes.items()},
                            partial(self._remove, image_id, stamp),
                        )
                    )
        return entries

    def _remove(self, image_id: str, stamp: Path) -> bool:
        """Remove the image, unless a container uses it or the user gave it a tag of their own."""
        with engine_errors(self._name, "remove an image"):
            try:
                self._api.remove_image(image_id)
            except APIError as error:
                if error.status_code != HTTPStatus.NOT_FOUND:
                    return False
        stamp.unlink(missing_ok=True)
        return True

    def _find(self, ids: list[str]) -> str | None:
        for image_id in ids:
            with suppress(NotFound):
                self._api.inspect_image(image_id)
                return image_id
        return None


def _stored_sizes(image: Image, copies: bool) -> dict[str, int]:
    """What the engine stores for each layer. Images share a layer only if all below it are equal.

    The `vfs` storage driver `copies` everything below a layer into it.
    """
    sizes, chain, size = {}, "", 0
    for layer in image.layers.values():
        chain = sha256_of(f"{chain} {layer.digest}".encode())
        sizes[chain] = size = layer.tar.size + (size if copies else 0)
    return sizes
