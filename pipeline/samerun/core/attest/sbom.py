"""Build an image's software bill of materials (SBOM) in the CycloneDX format."""

import uuid
from typing import Any
from urllib.parse import quote

from samerun.core.attest.contents import RecordedImage
from samerun.core.formats.digests import as_sha256
from samerun.core.formats.locks import Package


def package_url(package: Package) -> str:
    """The package's purl, such as `pkg:pypi/six@1.16.0?...`, which names it but not its server."""
    name, version = quote(package.name.lower()), quote(package.version, safe="", errors="replace")
    if package.origin == "pypi":
        file = quote(package.file, safe="")
        return f"pkg:pypi/{name.replace('_', '-')}@{version}?file_name={file}"
    if package.origin == "conda":
        kind = "conda" if package.file.endswith(".conda") else "tar.bz2"
        build = quote(package.file.removesuffix(f".{kind}").rpartition("-")[2], safe="")
        qualifiers = f"build={build}&channel=conda-forge&subdir={package.subdir}&type={kind}"
        return f"pkg:conda/{name}@{version}?{qualifiers}"
    if package.origin == "cargo":  # in this type of purl, a name keeps its capitals
        return f"pkg:cargo/{quote(package.name)}@{version}"
    return f"pkg:generic/{name}@{version}"


def bill_of_materials(image: RecordedImage) -> dict[str, Any]:
    """The SBOM that lists an image's packages. It has no timestamp, so it is reproducible."""
    components = {package_url(package): _component(package) for package in image.spec.packages()}
    return {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "serialNumber": uuid.uuid5(uuid.NAMESPACE_URL, f"urn:samerun:image:{image.digest}").urn,
        "version": 1,
        "metadata": {
            "tools": {"components": [{"type": "application", "name": "samerun"}]},
            "component": {
                "type": "container",
                "bom-ref": image.digest,
                "name": f"python-{image.spec.python}-{image.spec.platform}",
                "version": image.digest,
                "hashes": _hashes(as_sha256(image.digest)),
            },
        },
        "components": [components[purl] for purl in sorted(components)],
        "dependencies": [{"ref": image.digest, "dependsOn": sorted(components)}],
    }


def _component(package: Package) -> dict[str, Any]:
    component = {
        "type": "library",
        "bom-ref": package_url(package),
        "purl": package_url(package),
        "name": package.name,
        "version": package.version,
        "hashes": _hashes(package.sha256),
    }
    # The licence is given as a name, since packages do not always declare a valid SPDX expression.
    licenses = {"licenses": [{"license": {"name": package.license}}]} if package.license else {}
    return component | licenses


def _hashes(sha256: str) -> list[dict[str, str]]:
    return [{"alg": "SHA-256", "content": sha256}]
