import json

import pytest

from outlayd.providers.messages import ToolCall
from tests.providers.support import outcome_of
from tests.providers.wire import CHAT, chunk


def part(index=None, id=None, name=None, arguments=None):
    return {"index": index, "id": id, "function": {"name": name, "arguments": arguments}}


A, B = '{"n":1}', '{"n":{"m":2}}'
WAYS_TO_SEND_TWO_CALLS = {
    "interleaved": [
        part(0, "a", "f"),
        part(1, "b", "g"),
        part(1, arguments=B),
        part(0, arguments=A),
    ],
    "no index": [part(None, "a", "f", A[:3]), part(arguments=A[3:]), part(None, "b", "g", B)],
    "no index, by id": [part(None, "a", "f"), part(None, "b", "g", B), part(None, "a", None, A)],
    "no index or id": [part(name="f", arguments=A), part(name="g", arguments=B)],
    "always index 0": [part(0, "a", "f", A), part(0, "b", "g", B[:5]), part(0, arguments=B[5:])],
    "one id for all": [part(0, "a", "f", A), part(1, "a", "g", B)],
    "from index 1": [part(1, "a", "f", A), part(2, "b", "g", B)],
    "index per fragment": [part(0, "a", "f"), part(1, arguments=A), part(2, "b", "g", B)],
    "id and name repeated": [
        part(0, "a", "f", A),
        part(1, "b", "g", B[:5]),
        part(1, "b", "g", B[5:]),
    ],
    "id per fragment": [part(0, "a", "f", A[:3]), part(0, "x", "", A[3:]), part(1, "b", "g", B)],
    "name last": [part(0, "a", None, A), part(0, name="f"), part(1, "b", "g", B)],
    "sent again": [part(0, "a", "f", A), part(0, "a", "f", A), part(1, "b", "g", B)],
    "placeholder first": [part(0, "a", "f", "{}"), part(0, arguments=A), part(1, "b", "g", B)],
    "parsed arguments": [part(0, "a", "f", json.loads(A)), part(1, "b", "g", json.loads(B))],
    "empty trailer": [part(0, "a", "f", A), part(1, "b", "g", B), part(2, "", "", "")],
}


def calls_from(parts):
    return outcome_of(CHAT, [*(chunk(tool_calls=[p]) for p in parts), chunk("stop")]).tool_calls


@pytest.mark.parametrize("way", WAYS_TO_SEND_TWO_CALLS)
def test_calls_survive_the_ways_servers_key_and_split_them(way):
    calls = calls_from(WAYS_TO_SEND_TWO_CALLS[way])
    assert [(call.name, call.arguments) for call in calls] == [("f", A), ("g", B)]
    assert len({call.id for call in calls} - {""}) == 2


def test_a_name_in_pieces_is_joined():
    parts = [part(0, "a", "read_"), part(0, name="file"), part(0, arguments=A)]
    assert calls_from(parts) == (ToolCall("a", "read_file", A),)


@pytest.mark.parametrize("ids", [("a", "b"), (None, None)])
def test_the_same_tool_twice_at_one_index_is_two_calls(ids):
    assert [call.arguments for call in calls_from([part(0, id, "f", A) for id in ids])] == [A, A]


def test_two_objects_in_one_calls_arguments_are_not_taken_for_the_second():
    assert calls_from([part(0, "a", "f", A), part(0, arguments=B)])[0].arguments == A + B
