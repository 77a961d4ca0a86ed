from hypothesis import given, strategies as st

from samerun.core.formats.document import canonical
from samerun.core.formats.manifest import FileEntry, LinkEntry, Manifest

TEXT = st.text(st.characters(min_codepoint=32, exclude_categories=["Cc", "Cs"]), min_size=1)
PATHS = TEXT.filter(lambda path: {"", ".", ".."}.isdisjoint(path.split("/")))
FILES = st.builds(
    FileEntry,
    sha256=st.binary(min_size=32, max_size=32).map(bytes.hex),
    size=st.integers(0),
    executable=st.booleans(),
)
LINKS = st.builds(LinkEntry, link=TEXT | st.just('a\n"\\'))


@given(st.dictionaries(PATHS, FILES | LINKS))
def test_a_manifest_is_encoded_like_any_other_document(files):
    manifest = Manifest(files=files)
    assert manifest.encode() == canonical(manifest.data())


def test_a_changed_copy_does_not_inherit_a_digest():
    empty, files = Manifest(files={}), {"a": LinkEntry(link="b")}
    before = empty.digest()
    assert empty == Manifest(files={})
    assert empty.model_copy(update={"files": files}).digest() == Manifest(files=files).digest()
    assert before != Manifest(files=files).digest()
