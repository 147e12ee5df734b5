import pytest
from hypothesis import given
from hypothesis import strategies as st

from leakcheck.protocol import MAX_MESSAGE_BYTES, Decoder, Message, ProtocolError, encode

values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)
messages = st.builds(Message, st.text(), values, st.booleans())


@given(st.lists(messages, max_size=5), st.integers(1, 50))
def test_messages_arrive_whole_however_the_stream_is_cut(sent, size):
    stream, decoder = b"".join(map(encode, sent)), Decoder()
    chunks = [stream[start : start + size] for start in range(0, len(stream), size)]
    assert [message for chunk in chunks for message in decoder.feed(chunk)] == sent


@given(st.binary() | values.map(lambda value: encode([value])[:-1]))
def test_other_bytes_are_a_protocol_error(data):
    with pytest.raises(ProtocolError):
        Decoder().feed(data + b"\n")


@pytest.mark.parametrize("data", [b"[" * 100_000 + b"\n", bytes(MAX_MESSAGE_BYTES + 1)], ids=len)
def test_a_message_that_is_too_deep_or_too_long_is_refused(data):
    with pytest.raises(ProtocolError):
        Decoder().feed(data)
