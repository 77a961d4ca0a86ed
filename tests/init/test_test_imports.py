"""Which modules a test file imports, wherever the statement is."""

import pytest

from samerun.init.declared import Declared
from samerun.init.imports import imported_by_tests

TEST = """\
import at_top
class Case:
    async def test(self):
        with (lambda: 1)():
            for _ in ():
                import in_loop
            else:
                from after_loop import name
        match self:
            case _:
                import in_case
try:
    import tried
except ImportError:
    import in_handler
finally:
    import at_last
if at_top:
    pass
else:
    import otherwise
"""
NEEDED = dict.fromkeys(["at_top", "in_loop", "after_loop", "in_case"], True)
OPTIONAL = dict.fromkeys(["tried", "in_handler", "at_last", "otherwise"], False)


@pytest.mark.parametrize(
    ("more", "skipped"),
    [("", {}), ("def test():\n    print([pytest.importorskip('extra.part')])", {"extra": False})],
)
def test_imports_are_found_in_every_kind_of_block(tmp_path, more, skipped):
    (tmp_path / "test_it.py").write_text(TEST + more)
    assert imported_by_tests(Declared(tmp_path), ("test_it.py",)) == NEEDED | OPTIONAL | skipped
