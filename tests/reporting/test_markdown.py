"""A CommonMark parser, with GitHub's tables, is the oracle."""

from hypothesis import example, given, strategies as st
from markdown_it import MarkdownIt

from samerun.reporting import markdown

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])
PIECES = [*"ab1 \n`*_[]()<>|&~#\\!-+=.:", "```", "    ", "<b>", "&lt;", "12. ", "---"]
TEXTS = st.lists(st.sampled_from(PIECES)).map("".join).filter(str.strip)


def inline(document):
    tokens = PARSER.parse(document)
    return [(each.type, each.content) for token in tokens for each in token.children or ()]


@given(TEXTS)
@example("12. a")
def test_prose_stays_one_paragraph_of_text(text):
    assert [each.tag for each in PARSER.parse(markdown.prose(text))] == ["p", "", "p"]
    assert inline(markdown.prose(text)) == [("text", " ".join(text.split()))]


@given(TEXTS)
@example("a\\|b")
def test_a_span_stays_code_also_in_a_table(text):
    span, due = markdown.span(text), ("code_inline", " ".join(text.split()))
    assert inline(f"{span}") == [due]
    assert inline(markdown.table([["a", "b"], [span, "c"]]))[2:] == [due, ("text", "c")]


@given(TEXTS)
def test_a_block_cannot_be_ended_from_inside(text):
    (token,) = PARSER.parse(markdown.block(text))
    assert (token.type, token.content) == ("fence", text.strip("\n") + "\n")


def test_an_edited_summary_is_told_from_an_untouched_one():
    written = markdown.summary(["One.", "", "Two."])
    assert markdown.is_untouched_summary(written)
    assert not markdown.is_untouched_summary(f"My words.\n{written}")
    assert not markdown.is_untouched_summary("")
