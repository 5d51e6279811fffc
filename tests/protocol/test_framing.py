import json

from hypothesis import given, settings
from hypothesis import strategies as st

from outlay_protocol.commands import Command, command_table
from outlay_protocol.framing import Error, LineSplitter, line
from outlayd.server import dispatch

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)
fields = sorted({name for kind in command_table().values() for name in kind.__struct_fields__})
command_like = st.builds(
    lambda tag, rest: json.dumps({"type": tag, **rest}).encode(),
    st.sampled_from(sorted(command_table())),
    st.dictionaries(st.sampled_from(fields), values, max_size=3),
)


@seeded
@given(st.lists(st.text("ab\n", max_size=12).map(str.encode)))
def test_lines_do_not_depend_on_how_the_bytes_arrive(pieces):
    splitter = LineSplitter(5)
    found = [one for piece in pieces for one in splitter.feed(piece)]
    *whole, rest = b"".join(pieces).split(b"\n")
    expected = [one if len(one) <= 5 else None for one in whole if one]
    assert found == expected + [None] * (len(rest) > 5)


@seeded
@given(st.binary() | command_like)
def test_any_line_is_a_command_or_an_error_that_can_be_sent(data):
    decoded = dispatch.decode(data)
    assert isinstance(decoded, Command | Error)
    assert line(decoded).count(b"\n") == 1
