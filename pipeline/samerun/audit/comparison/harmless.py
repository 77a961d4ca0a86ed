"""The differences that `equivalent` allows. docs/reference/audit-comparison.md explains each."""

GENERATOR = "the generator's name or version"
LAYOUT = "order, line ends or white space in metadata"
SPELLING = "the spelling of names, versions or requirements"
BOOKKEEPING = "Metadata-Version, Dynamic, License-File or an empty field"
LICENCE_PLACE = "where a licence file lies"
RECORD = "the order or format of RECORD"
PYTHON_TAG = "the Python tag of a pure wheel"
SBOM_BUILD = "what a pure wheel's SBOM says about the build"

ALL = (GENERATOR, LAYOUT, SPELLING, BOOKKEEPING, LICENCE_PLACE, RECORD, PYTHON_TAG, SBOM_BUILD)
