"""A built image, and the archive that Docker and other OCI tools load."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from samerun.core.formats.digests import as_sha256, digest_of
from samerun.core.formats.document import canonical
from samerun.core.formats.image import (
    MANIFEST_TYPE,
    ImageListing,
    LayerListing,
    oci_config,
    oci_manifest,
)
from samerun.core.formats.locks import ImageSpec
from samerun.sources.shape import check_names
from samerun.store.layers import Layer, tar_chunks
from samerun.store.tree import File, Link, Tree


@dataclass(frozen=True)
class Image:
    """A built OCI image: the locked spec, and the layers that were built from it."""

    spec: ImageSpec
    layers: dict[str, Layer]  # by name, lowest first

    @cached_property
    def config(self) -> bytes:
        """The image's OCI configuration, as JSON."""
        return oci_config(self.spec, [layer.digest for layer in self.layers.values()])

    @cached_property
    def manifest(self) -> bytes:
        """The image's OCI manifest, as JSON."""
        return oci_manifest(
            self.config, [(each.digest, each.tar.size) for each in self.layers.values()]
        )

    @cached_property
    def digest(self) -> str:
        """The digest of the manifest. samerun identifies an image by this."""
        return digest_of(self.manifest)

    @property
    def config_digest(self) -> str:
        """The digest of the configuration. Docker's classic image store uses this as the id."""
        return digest_of(self.config)

    def tree(self) -> Tree:
        """The image's whole file system. A file in a higher layer replaces one in a lower layer."""
        merged = {path: node for layer in self.layers.values() for path, node in layer.tree.items()}
        check_names("The image", merged, "Two of its packages clash. Leave one out.")
        return merged

    def listing(self) -> ImageListing:
        """A document that lists each layer's digest and the hash of every file in it."""
        return ImageListing(
            layers=[
                LayerListing(
                    name=name,
                    blob=layer.digest,
                    size=layer.tar.size,
                    files={path: _describe(node) for path, node in layer.tree.items()},
                )
                for name, layer in self.layers.items()
            ]
        )


def _describe(node: File | Link) -> str:
    if isinstance(node, Link):
        return f"link to {node.target}"
    return f"{node.sha256} executable" if node.executable else node.sha256


def archive_chunks(image: Image) -> Iterator[bytes]:
    """Stream the image as a tar file: an OCI layout that also has Docker's manifest.json."""

    def blob(digest: str) -> str:
        return f"blobs/{digest.replace(':', '/')}"

    tag = f"{image.spec.python}-{as_sha256(image.digest)[:12]}"
    # Podman and containerd want a name with a host. With this one, they never try to pull it.
    name = f"localhost/samerun:{tag}"
    descriptor = {
        "mediaType": MANIFEST_TYPE,
        "digest": image.digest,
        "size": len(image.manifest),
        "annotations": {"org.opencontainers.image.ref.name": tag, "io.containerd.image.name": name},
    }
    for_docker = {
        "Config": blob(image.config_digest),
        "RepoTags": [name],
        "Layers": [blob(layer.digest) for layer in image.layers.values()],
    }
    return tar_chunks(
        {
            "oci-layout": canonical({"imageLayoutVersion": "1.0.0"}),
            "index.json": canonical({"schemaVersion": 2, "manifests": [descriptor]}),
            "manifest.json": canonical([for_docker]),
            blob(image.digest): image.manifest,
            blob(image.config_digest): image.config,
            **{blob(layer.digest): layer.tar for layer in image.layers.values()},
        }
    )
