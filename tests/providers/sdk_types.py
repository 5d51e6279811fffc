"""Checks a request against the vendors' own parameter types, unknown keys included.

pydantic alone would let unknown keys pass, and would not look inside an `Iterable`.
"""

import functools
import json
import types
from typing import Annotated, Literal, Required, Union, get_args, get_origin, get_type_hints

from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming
from typing_extensions import is_typeddict

PARAMETERS = {
    "anthropic": MessageCreateParamsStreaming,
    "openai-chat": CompletionCreateParamsStreaming,
    "openai-responses": ResponseCreateParamsStreaming,
}
# A compatible server's own additions, which it gets back because it sent them.
ECHOED = {"reasoning", "reasoning_content", "reasoning_details", "extra_content"}


def check_request(api, body):
    fields = json.loads(body)
    if api == "openai-chat":
        for message in fields["messages"]:
            for part in (message, *message.get("tool_calls", ())):
                for key in ECHOED:
                    part.pop(key, None)
    problem = _problem(fields, PARAMETERS[api], "request")
    assert problem is None, problem


@functools.cache
def _fields(kind):
    return get_type_hints(kind, include_extras=True)


def _problem(value, kind, place):
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Required, Annotated):
        return _problem(value, arguments[0], place)
    if origin in (Union, types.UnionType):
        problems = []
        for option in arguments:
            if (problem := _problem(value, option, place)) is None:
                return None
            problems.append(problem)
        return max(problems, key=lambda problem: len(problem.partition(":")[0]))
    if is_typeddict(kind) and isinstance(value, dict):
        fields = _fields(kind)
        required = {key for key, field in fields.items() if get_origin(field) is Required}
        if wrong := (value.keys() - fields.keys()) | (required - value.keys()):
            return f"{place}: unknown or missing {sorted(wrong)}"
        problems = (_problem(inner, fields[key], f"{place}.{key}") for key, inner in value.items())
        return next(filter(None, problems), None)
    if origin is Literal:
        fits = value in arguments
    elif origin is dict:
        fits = isinstance(value, dict)
    elif origin and isinstance(value, list):
        problems = (_problem(item, arguments[0], f"{place}[{n}]") for n, item in enumerate(value))
        return next(filter(None, problems), None)
    else:
        fits = kind is object or type(value) is kind
    return None if fits else f"{place}: {value!r} does not fit"
