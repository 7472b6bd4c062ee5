from hypothesis import given, strategies as st

from hardwon.util.text import printable, well_formed

ANY_TEXT = st.text(st.characters(exclude_categories=()))


@given(ANY_TEXT)
def test_any_text_can_be_stored_and_printed(text):
    assert well_formed(text).encode().decode() == well_formed(well_formed(text))
    assert not any(ord(c) < 32 or 127 <= ord(c) < 160 for c in printable(text) if c not in "\n\t")
