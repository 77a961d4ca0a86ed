import sqlparse


def test_hint_survives():
    formatted = sqlparse.format("select /*+ full(t) */ 1", strip_comments=True)
    assert "/*+ full(t) */" in formatted, "the hint was dropped"


def test_comment_is_stripped():
    assert "note" not in sqlparse.format("select /* note */ 1", strip_comments=True)
