"""What to run and within which limits: the options that commands share, as protocol fields."""

from argparse import Namespace
from collections.abc import Iterable
from typing import Any

from outlay.display.limits import budget_fields
from outlay.display.limits import of_prompt as limits_of_prompt
from outlay.errors import usage
from outlay_protocol.commands import StartRun
from outlay_protocol.framing import COMMAND_BYTES_MAX

_OF_ONE_PROMPT = ("depth", "children", "time")
_FIELD_BY_OPTION = {
    "helper_budget": "helper_tokens",
    **{name: name for name in ("floor", "ceiling", "preset", *_OF_ONE_PROMPT)},
}


def limit_fields(options: Namespace, budgets: Iterable[str]) -> dict[str, Any]:
    """The limits that were given. `budgets` are the totals, in tokens or dollars, as typed."""
    fields: dict[str, Any] = budget_fields(budgets)
    for option, field in _FIELD_BY_OPTION.items():
        if (typed := getattr(options, option, None)) is not None:
            fields[field] = typed
    return fields


def work(options: Namespace) -> dict[str, Any]:
    """The prompt or script of `run` and `schedule add`, with its models and limits."""
    if options.prompt is None and options.script is None:
        raise usage("give a PROMPT, or --script FILE")
    return {
        "prompt": _read("-") if options.prompt == "-" else options.prompt or "",
        "script": None if options.script is None else _read(options.script),
        "agent": options.agent,
        "model": options.model,
        "helper_model": options.helper_model,
        **limit_fields(options, options.budget),
    }


def for_many_prompts(options: Namespace) -> tuple[dict[str, Any], StartRun]:
    """For the chat and editors: the limits of each new session, and the template of each prompt.

    The daemon first sees a prompt's limits when it is too late to correct them, so they are
    checked here.
    """
    of_session = limit_fields(options, options.budget)
    of_prompt = {name: of_session.pop(name) for name in _OF_ONE_PROMPT if name in of_session}
    template = StartRun(
        prompt="",
        model=options.model,
        helper_model=options.helper_model,
        access=options.access or "ask",
        **of_prompt,
    )
    limits_of_prompt(template)
    return of_session, template


def _read(path: str) -> str:
    name = "standard input" if path == "-" else path
    try:
        with open(0 if path == "-" else path, "rb", closefd=path != "-") as file:
            data = file.read(COMMAND_BYTES_MAX)
        if len(data) == COMMAND_BYTES_MAX:
            raise usage(f"{name} is larger than {COMMAND_BYTES_MAX // 2**20} MiB")
        read = data.decode("utf-8-sig")
    except OSError as error:
        raise usage(f"cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise usage(f"{name} is not UTF-8 text; save it as UTF-8") from None
    if "\0" in read:
        raise usage(f"{name} is not UTF-8 text: it has NUL bytes, as binary and UTF-16 do")
    if not read.strip():
        raise usage(f"{name} is empty")
    return read
