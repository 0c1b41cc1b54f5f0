"""Option hints as HTML."""

from hypothesis import given
from hypothesis import strategies as st
from markupsafe import escape

from blastwise.diagnostics import Message, OptionHint
from blastwise.web.controls import render_message


@given(st.text())
def test_message_text_is_escaped(text):
    assert render_message(Message(t"{text}{OptionHint('random_state')}")).startswith(
        f"{escape(text)}<a "
    )
