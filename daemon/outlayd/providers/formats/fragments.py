"""Tool calls, put together from Chat Completions fragments.

OpenAI keys fragments by `index`, and sends the id and name once. Other servers leave the index
out, give every call index 0, raise it on every fragment, repeat or omit the id and name, invent
a new id for each fragment, split the name, or send the finished call a second time.
"""

from typing import Any

from msgspec import Struct

from outlayd.providers.formats.assembly import ENTRY_CHARS, PART_CHARS, arguments_text
from outlayd.providers.formats.encoding import is_object


class _Function(Struct, frozen=True, gc=False):
    name: str | None = None
    arguments: Any = None


class Fragment(Struct, gc=False):
    index: int | None = None
    id: str | int | None = None
    function: _Function | None = None
    extra_content: Any = None  # Gemini's signature of the thinking that led to the call


class Call(Struct):
    id: str = ""
    name: str = ""
    pieces: list[str] = []
    extra_content: object = None

    @property
    def is_whole(self) -> bool:
        closed = bool(self.pieces) and self.pieces[-1].rstrip().endswith("}")
        return closed and is_object("".join(self.pieces))


class FragmentedCalls:
    def __init__(self) -> None:
        self.calls: list[Call] = []
        self._by_index: dict[int, Call] = {}

    def add(self, fragment: Fragment) -> int:
        """Gives how many characters the calls grew by."""
        function = fragment.function or _Function()
        call_id = "" if fragment.id is None else str(fragment.id)
        name = function.name or ""
        piece = arguments_text(function.arguments)
        if not (call_id or name or piece or fragment.extra_content):
            return 0
        grown = len(piece)
        call = self._continued(fragment.index, call_id, name, piece)
        if call is None:
            self.calls.append(call := Call())
            grown += PART_CHARS
        if fragment.index is not None:
            grown += 0 if fragment.index in self._by_index else ENTRY_CHARS
            self._by_index[fragment.index] = call
        if not call.id:
            call.id = call_id
            grown += len(call_id)
        if fragment.extra_content and not call.extra_content:
            call.extra_content = fragment.extra_content
            grown += len(str(fragment.extra_content))
        if name != call.name and not (call.name and call.pieces):
            call.name += name
            grown += len(name)
        if piece.startswith("{") and call.is_whole and "".join(call.pieces) in ("{}", piece):
            call.pieces.clear()  # it was a placeholder, or this is the call again
        if piece:
            call.pieces.append(piece)
        return grown

    def _continued(self, index: int | None, call_id: str, name: str, piece: str) -> Call | None:
        """The call that a fragment belongs to. None if it begins one."""
        last = self.calls[-1] if self.calls else None
        if index is None:
            named = (call for call in reversed(self.calls) if call_id and call.id == call_id)
            call = next(named, last)
        elif index in self._by_index:
            call = self._by_index[index]
        elif last and not name and call_id in ("", last.id) and not last.is_whole:
            return last
        else:
            return None
        if call is None or not (name and call.name):
            return call
        if call_id and call.id and call_id != call.id:
            unfinished = name == call.name and call.pieces and not call.is_whole
            return call if unfinished and not piece.startswith('{"') else None
        if not call.is_whole:
            return call
        if name != call.name:
            return None
        again = not piece.strip() or (call_id and "".join(call.pieces) in (piece, "{}"))
        return call if again else None
