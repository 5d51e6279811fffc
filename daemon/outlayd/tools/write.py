"""write_file and edit_file.

A change is planned against the file as it stands, and lands whole, by a rename. One lock covers
both, so of two runs that saw the same file, the second is told that it changed.
"""

import os
import re
import threading
import unicodedata
from collections import Counter

import trio
from msgspec import Struct
from msgspec.structs import replace

from outlayd.tools import diffs, paths
from outlayd.tools.base import Context, Output, ToolError, cut_output, printable
from outlayd.tools.read import IN_PART, WHOLE_BYTES_MAX, stamp, text_of, whole
from outlayd.workspace import masks
from outlayd.workspace.paths import open_regular, replace_file
from outlayd.workspace.project import secrets

_MODEL_DIFF_BYTES_MAX = 2000  # the model wrote the change, and only needs to see where it landed
MASK_REFUSED = (
    "Not run: {mask} stands for a secret that you were not shown, and must not be stored in its "
    "place. Use edit_file on the text around it."
)
_BOM = "\ufeff"
_writing = threading.Lock()


class WriteFile(Struct, frozen=True, forbid_unknown_fields=True):
    path: str
    content: str


class EditFile(Struct, frozen=True, forbid_unknown_fields=True):
    path: str
    old: str
    new: str


class Change(Struct, frozen=True):
    real: str
    name: str
    status: os.stat_result | None  # None for a new file
    before: str
    after: str
    runs_unasked: bool = False  # other programs run the file by themselves

    def diff(self) -> str:
        return diffs.unified(self.name, self.before, self.after)


async def apply(context: Context, arguments: WriteFile | EditFile) -> Output:
    change, output = await trio.to_thread.run_sync(_apply, context, arguments)
    was_asked_about = context.person.attends and context.workspace.access != "full"
    if change.runs_unasked and not was_asked_about:
        context.person.flag(change.name)
    return output


def _apply(context: Context, arguments: WriteFile | EditFile) -> tuple[Change, Output]:
    guards = context.workspace.guards
    with _writing:
        change = plan(context, arguments)
        data = change.after.encode()
        real = change.real
        has_a_secret = secrets.looks_secret(real, real) and not guards.secrets.is_agents_own(real)
        with paths.explained(arguments.path):
            replace_file(real, data, change.status)
            if not has_a_secret and context.workspace.access != "full":
                guards.secrets.note_agents_own(real)
        if change.runs_unasked:
            guards.project.account_for(real)
    diff = change.diff()
    if change.status is None:
        text = f"Created {change.name}."
    else:
        text = cut_output(diff, _MODEL_DIFF_BYTES_MAX)
    # An edit of a file that was never read must not count as reading it.
    earlier = context.seen.get(change.real) if change.status else ""
    seen = None
    if earlier is not None:
        seen = change.real, stamp(data) + IN_PART * earlier.endswith(IN_PART)
    return change, Output(text, seen=seen, changed=change.name, diff=cut_output(diff))


def plan(context: Context, arguments: WriteFile | EditFile) -> Change:
    """What a call would do to the file as it stands now. Changes nothing."""
    change = _plan_text(context, arguments)
    added = Counter(masks.MASK.findall(change.after)) - Counter(masks.MASK.findall(change.before))
    if added:
        raise ToolError(MASK_REFUSED.format(mask=min(added)))
    runs_unasked = context.workspace.guards.runs_unasked(change.real, change.after.encode())
    return replace(change, runs_unasked=runs_unasked)


def _plan_text(context: Context, arguments: WriteFile | EditFile) -> Change:
    path = arguments.path
    with paths.explained(path):
        real = paths.resolve_to_write(context, path)
        name = printable(paths.shown(context.workspace, real))
        if path.endswith("/"):
            raise ToolError(f"{path} names a folder, not a file.")
        if isinstance(arguments, WriteFile) and not os.path.lexists(real):
            return Change(real, name, None, "", arguments.content)
        with open_regular(real) as file:
            status = os.fstat(file.fileno())
            data = whole(file)
    if data is None:
        raise ToolError(f"{path} is too large to change: over {WHOLE_BYTES_MAX} bytes.")
    if not status.st_mode & 0o222 or not os.access(real, os.W_OK):
        raise ToolError(f"{path} is read-only.")  # a rename would not notice
    before = text_of(data, path)
    if real in context.seen and context.seen[real].removesuffix(IN_PART) != stamp(data):
        raise ToolError(f"{path} has changed since you saw it. Read it again.")
    if isinstance(arguments, EditFile):
        after = _edited(before, arguments)
    elif context.seen.get(real, "").endswith(IN_PART):
        raise ToolError(
            f"You have read only part of {path}, and would lose the rest. Use edit_file."
        )
    elif real in context.seen:
        after = _in_the_style_of(before, arguments.content)
        if before.startswith(_BOM):
            after = _BOM + after.removeprefix(_BOM)
    else:
        raise ToolError(f"{path} exists. Read it before you replace it.")
    if after == before:
        raise ToolError(f"That would leave {path} as it is.")
    return Change(real, name, status, before, after)


def _edited(text: str, edit: EditFile) -> str:
    if not edit.old:
        raise ToolError("old is empty. Give the text to replace, or use write_file.")
    # By where each ends: a leading LF also matches the second half of a CRLF.
    starts: dict[int, int] = {}
    for old in dict.fromkeys([*(_with_ends(edit.old, end) for end in _line_ends(text)), edit.old]):
        if (first := text.find(old)) >= 0:
            starts.setdefault(first + len(old), first)
            if (last := text.rfind(old)) != first:
                starts.setdefault(last + len(old), last)
    if not starts:
        raise ToolError(f"old is not in {edit.path}. {_why_not(text, edit.old)}")
    if len(starts) > 1:
        raise ToolError(f"old is in {edit.path} more than once. Add some lines around it.")
    [(end, start)] = starts.items()
    lines = text[start : text.find("\n", end - 1) + 1 or None]
    sample = next((near for near in (text[start:end], lines) if "\n" in near), text)
    return text[:start] + _in_the_style_of(sample, edit.new) + text[end:]


def _why_not(text: str, old: str) -> str:
    """A model cannot see these differences, and would send the same text again."""
    if mask := masks.MASK.search(old):
        return f"{mask[0]} stands for a secret in the file. Leave it out of old."
    text = text.replace("\r\n", "\n")
    old = old.replace("\r\n", "\n")
    if old in text:
        return "It differs only in line ends, which are mixed there. Edit one line at a time."
    text = unicodedata.normalize("NFKC", text)
    old = unicodedata.normalize("NFKC", old)
    if old in text:
        return (
            "It differs only in characters that look alike, such as no-break spaces or accents "
            "stored apart from their letters. Leave those out of old."
        )
    if "".join(old.split()) in "".join(text.split()):
        return "It differs only in spaces, tabs or line breaks. Look at the ends of lines too."
    return "It must match exactly, spaces included."


def _line_ends(text: str) -> list[str]:
    if "\n" not in text:
        return ["\r"] if "\r" in text else []
    crlf = text.count("\r\n")
    return [end for end, count in (("\r\n", crlf), ("\n", text.count("\n") - crlf)) if count]


def _with_ends(text: str, end: str) -> str:
    return re.sub(r"\r?\n", end, text)


def _in_the_style_of(sample: str, text: str) -> str:
    """Text with the sample's line ends, if it has just one kind."""
    ends = _line_ends(sample)
    return _with_ends(text, ends[0]) if len(ends) == 1 else text
