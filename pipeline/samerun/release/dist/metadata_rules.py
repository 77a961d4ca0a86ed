"""PyPI's rules for a file's metadata, after Warehouse's `forklift/metadata.py` and twine."""

import email.utils
import io
from collections.abc import Iterator
from urllib.parse import urlsplit

import readme_renderer.rst
from email_validator import EmailNotValidError, validate_email
from packaging.metadata import Metadata, RawMetadata, parse_email
from packaging.requirements import InvalidRequirement, Requirement
from packaging.version import InvalidVersion, Version
from trove_classifiers import classifiers, deprecated_classifiers

from samerun.release.dist.faults import Fault

MEND = "Mend the project's metadata."

_LONGEST_SUMMARY = 512
_LONGEST_URL_LABEL = 32
_BEFORE_LICENSE_FILES = ("1.0", "1.1", "1.2", "2.0", "2.1", "2.2", "2.3")


def read_metadata(content: bytes) -> tuple[RawMetadata, list[Fault]]:
    """The fields that twine would send, and all that PyPI would refuse in them."""
    fields, unparsed = parse_email(content)
    if fields.get("metadata_version") in _BEFORE_LICENSE_FILES:
        fields.pop("license_files", None)  # setuptools wrote them too early, so twine drops them
    faults = []
    for name in unparsed:
        faults.append(Fault(f"its metadata's field {name!r} is unknown or malformed", MEND))
    try:
        Metadata.from_raw(fields)
    except ExceptionGroup as group:
        for error in group.exceptions:
            faults.append(Fault(f"its metadata is invalid: {error}", MEND))
    for rule in (_version, _classifiers, _requirements, _description, _addresses, _other_fields):
        faults += rule(fields)
    return fields, faults


def version_of(fields: RawMetadata) -> Version | None:
    """The version, unless it is missing or invalid."""
    try:
        return Version(fields.get("version", ""))
    except InvalidVersion:
        return None


def _version(fields: RawMetadata) -> Iterator[Fault]:
    version = version_of(fields)
    if version and version.local:
        yield Fault(
            f"its version has the local part +{version.local}",
            "Give the project a version without `+`. If the version comes from Git, release a "
            "tagged commit with no uncommitted edits, and fetch the tags in CI.",
        )


def _classifiers(fields: RawMetadata) -> Iterator[Fault]:
    for line in fields.get("classifiers", []):
        if line.startswith("Private ::"):
            yield Fault(
                f"its classifier {line!r} forbids an upload",
                "Remove that classifier, or release without --dist.",
            )
        elif line in deprecated_classifiers:
            successors = " or ".join(map(repr, deprecated_classifiers[line]))
            step = f"Replace it with {successors}." if successors else "Remove that classifier."
            yield Fault(f"its classifier {line!r} is deprecated", step)
        elif line not in classifiers:
            yield Fault(
                f"its classifier {line!r} is unknown",
                "Correct the classifier. If it is a new one, upgrade the package "
                "trove-classifiers where samerun is installed.",
            )


def _requirements(fields: RawMetadata) -> Iterator[Fault]:
    required = fields.get("requires_dist", [])
    for line in [*required, *fields.get("provides_dist", []), *fields.get("obsoletes_dist", [])]:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            if line not in required:  # packaging has reported those
                yield Fault(f"its metadata has the invalid requirement {line!r}", MEND)
            continue
        if requirement.url:
            yield Fault(
                f"it requires {requirement.name} by a direct URL",
                "Require a release by its version, in extras too. A dependency group may have "
                "a URL.",
            )


def _description(fields: RawMetadata) -> Iterator[Fault]:
    declared = fields.get("description_content_type")
    kind = (declared or "text/x-rst").partition(";")[0].strip().lower()
    # Markdown and plain text always render.
    if kind != "text/x-rst" or not fields.get("description"):
        return
    complaints = io.StringIO()
    if readme_renderer.rst.render(fields["description"], stream=complaints) is None:
        first = complaints.getvalue().strip().partition("\n")[0].replace("<string>:", "line ")
        step = "Mend the README."
        if not declared:
            step = "Mend the README, or if it is Markdown, set its content type to text/markdown."
        yield Fault(f"its description does not render as reStructuredText: {first}", step)


def _addresses(fields: RawMetadata) -> Iterator[Fault]:
    for mailbox in (fields.get("author_email"), fields.get("maintainer_email")):
        if address := email.utils.parseaddr(mailbox or "")[1]:
            try:
                validate_email(address, check_deliverability=False)
            except EmailNotValidError as error:
                yield Fault(f"its email address {address!r} is invalid: {error}", MEND)
    urls = dict(fields.get("project_urls", {}))
    for label in urls:
        if not 0 < len(label) <= _LONGEST_URL_LABEL:
            cause = f"its URL's label {label!r} must have 1 to {_LONGEST_URL_LABEL} characters"
            yield Fault(cause, MEND)
    if home_page := fields.get("home_page"):
        urls["Home-page"] = home_page
    if download := fields.get("download_url"):
        urls["Download-URL"] = download
    for label, url in urls.items():
        if not _is_web_address(url):
            yield Fault(f"its URL {label!r} is not an http or https address", MEND)


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and parts.port != 0  # a bad port raises
    except ValueError:
        return False


def _other_fields(fields: RawMetadata) -> Iterator[Fault]:
    if len(fields.get("summary", "")) > _LONGEST_SUMMARY:
        yield Fault(f"its summary is longer than {_LONGEST_SUMMARY} characters", MEND)
    if fields.get("license") and fields.get("license_expression"):
        yield Fault("it has both License and License-Expression", "Keep only the expression.")
