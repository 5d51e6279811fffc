"""A session's events and statuses as ACP's updates. There is no I/O here.

The root's replies are the agent's messages, and each helper is one tool call. Outlay's own words
often quote a model, so they go in a code block, where no markup takes effect.
"""

from collections.abc import Callable

from outlay.acp import content
from outlay.acp.rpc import Json
from outlay.display import cards, text, tree
from outlay.display.transcript import fenced
from outlay_protocol import events
from outlay_protocol.status import Approval, Pause, Status

_ANSWERS = {"continue": "/more [AMOUNT]", "finish": "/finish", "stop": "/stop"}
_KINDS = {
    "read_file": "read",
    "list_files": "search",
    "search": "search",
    "budget": "think",
    "write_file": "edit",
    "edit_file": "edit",
    "shell": "execute",
    "run_script": "execute",
}
_QUIET_KINDS = ("read", "search", "think")  # of a helper, whose own row says what it is doing


class Updates:
    def __init__(self, directory: str, send: Callable[[Json], None]) -> None:
        self._directory = directory
        self._send = send
        self.own_roots: set[str | None] = set()  # the editor already shows these prompts
        self._root = ""
        self._prompts = 0
        self._draft = ""  # the reply that is streaming
        self._shown = ""  # as much of a reply as the editor has, and cannot give back
        self._last_reply = ""
        self._has_spoken = False
        self._calls: dict[str, str] = {}  # the run of each open tool call, oldest first
        self._latest: dict[str, Json] = {}  # so that an update that changes nothing is not sent

    def say(self, words: str) -> None:
        self._speak(fenced(text.inert(words)) + "\n", afresh=True)
        self._shown = ""

    def card(self, pause: Pause) -> None:
        self.say(cards.pause_text(pause, _ANSWERS))

    def hear(self, event: events.Event) -> None:
        match event:
            case events.TreeStarted(run=run, prompt=prompt):
                self._root = run
                self._last_reply = ""
                self._prompts = self._prompts + 1
                self._has_spoken = False
                if run not in self.own_roots:
                    self._update("user_message_chunk", content=_words(text.inert(prompt)))
            case events.TextDelta(offset=offset, text=more):
                self._draft = self._draft[:offset] + more
                self._show(self._draft.removesuffix("\r"))  # its \n may be in the next delta
            case events.Replied(text=whole):
                self._reply(whole)
            case events.ToolStarted(run=run, call=call, tool=tool, summary=summary):
                kind = _KINDS.get(tool, "other")
                if run == self._root or kind not in _QUIET_KINDS:
                    by = "" if run == self._root else f"{run}: "
                    self._open(call, run, f"{by}{tool} {summary}", kind)
            case events.ToolEnded(call=call, diff=str(diff)):
                self._close(call, True, content.of_diff(diff, self._directory))
            case events.ToolEnded(call=call, error=error, output=output):
                self._close(call, error is None, _showing(output or error))
            case events.RunStarted(run=run, title=title):
                self._open(run, run, f"Helper {run}: {title}", "think")
            case events.RunEnded(run=run, state=state, reason=reason):
                self._end_calls(run, state == "done", reason)
            case events.Retrying(run=run) if run == self._root:
                self.say(cards.retrying(event))
            case events.PauseClosed(pause=pause, outcome=outcome, raises=raises):
                self.say(f"Pause {pause} closed: {outcome} {cards.raises(raises)}")
            case events.ScriptLogged(run=run, text=logged) if run == self._root:
                self.say(logged)
            case events.Noted(text=note):
                self.say(f"Note: {note}")
            case events.TreeEnded():
                self._end_tree(event)

    def see(self, status: Status) -> None:
        self._update_once("current_mode_update", currentModeId=status.budget.preset)
        if not status.runs:
            return
        root = status.runs[0]
        usd = status.budget.session.used.usd
        if self._prompts == 1 and root.id == self._root:
            self._update_once("session_info_update", title=text.one_line(root.title))
        cost = {} if usd is None else {"cost": {"amount": float(usd), "currency": "USD"}}
        size = root.context_limit or 0
        self._update_once("usage_update", used=root.context_used, size=size, **cost)
        for run in status.runs:
            if run.id in self._calls or run.id in self._latest:
                line = " · ".join(filter(None, (tree.spend(run), tree.doing(run))))
                self._update_once("tool_call_update", run.id, toolCallId=run.id, **_showing(line))

    def asking(self, approval: Approval) -> Json:
        """The tool call that an approval is about. A write or a command runs alone in its run."""
        calls = (call for call, run in reversed(self._calls.items()) if run == approval.run)
        shown = (
            content.of_diff(approval.detail, self._directory)
            if cards.is_a_write(approval)
            else _showing(approval.detail)
        )
        return {
            "toolCallId": next(calls, approval.id),
            "title": text.one_line(approval.summary),
            "kind": "edit" if cards.is_a_write(approval) else "execute",
            "status": "pending",
            **shown,
        }

    def answered(self, call: str) -> None:
        if call in self._calls:
            self._update("tool_call_update", toolCallId=call, status="in_progress")

    def _end_tree(self, event: events.TreeEnded) -> None:
        self._end_calls(event.run, event.state == "done", None)
        if event.answer and event.answer != self._last_reply:
            self._reply(event.answer)
        if event.state == "stopped" and event.run != self._root:
            self.say(cards.dropped())
        elif event.state != "done":
            self.say(f"Error: {event.error}" if event.error else "Stopped.")
        self.own_roots.discard(event.run)

    def _reply(self, whole: str) -> None:
        self._show(whole)
        self._draft = ""
        self._shown = ""
        self._last_reply = whole

    def _show(self, reply: str) -> None:
        """A reply that is begun again goes on where it was, unless its words now differ."""
        if not self._shown.startswith(reply):
            known = len(self._shown) if reply.startswith(self._shown) else 0
            self._speak(text.inert(reply[known:]), afresh=not known)
            self._shown = reply

    def _speak(self, words: str, *, afresh: bool) -> None:
        gap = "\n\n" if afresh and self._has_spoken else ""
        self._has_spoken = True
        self._update("agent_message_chunk", content=_words(gap + words))

    def _open(self, call: str, run: str, title: str, kind: str) -> None:
        if call not in self._calls:  # after a restart, a read is announced again
            self._calls[call] = run
            title = text.one_line(title)
            self._update("tool_call", toolCallId=call, title=title, kind=kind, status="in_progress")

    def _close(self, call: str, succeeded: bool, fields: Json) -> None:
        if self._calls.pop(call, None):
            status = "completed" if succeeded else "failed"
            self._update("tool_call_update", toolCallId=call, status=status, **fields)

    def _end_calls(self, run: str, succeeded: bool, reason: str | None) -> None:
        for call in [call for call, owner in self._calls.items() if owner == run]:
            self._close(call, succeeded, {"content": []} | _showing(reason))
            if call == run:
                self._latest[run] = {}  # its last figures are still to come

    def _update_once(self, kind: str, key: str = "", /, **fields: object) -> None:
        if self._latest.get(key or kind) != fields:
            self._latest[key or kind] = fields
            self._update(kind, **fields)

    def _update(self, kind: str, /, **fields: object) -> None:
        self._send({"sessionUpdate": kind, **fields})


def _words(words: str) -> Json:
    return {"type": "text", "text": words}


def _showing(words: str | None) -> Json:
    return {"content": [content.verbatim(words)]} if words else {}
