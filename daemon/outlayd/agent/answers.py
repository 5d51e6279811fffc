"""A run's final answer, checked against the JSON Schema that its parent asked for."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

import msgspec

from outlayd.agent import wording
from outlayd.agent.agent import Agent
from outlayd.agent.records import CutShort, Done, Failed
from outlayd.providers.messages import Reply, UserMessage
from outlayd.text import one_line
from outlayd.tools.base import ToolError

if TYPE_CHECKING:
    import jsonschema_rs

BAD_ANSWERS_MAX = 3


@lru_cache(16)
def validator(schema: str) -> "jsonschema_rs.Validator":
    """A model wrote the schema, so checking it may fetch nothing, and must be quick."""
    import jsonschema_rs

    if re.search(r'"\$(ref|dynamicRef|recursiveRef)":', schema):  # each can double the work
        raise ToolError("`output` may not use $ref: write each part in its place.")
    try:
        patterns = jsonschema_rs.RegexOptions()
        return jsonschema_rs.validator_for(schema, offline=True, pattern_options=patterns)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ToolError(f"`output` is not a usable schema: {one_line(str(error), 300)}") from None


def accept(agent: Agent, reply: Reply) -> None:
    """End the run with this answer, or ask for it again."""
    tree = agent.tree
    run = agent.run
    text = reply.text
    cut_off = f"the answer was cut off at the output cap of {run.model.max_output_tokens} tokens"
    if reply.stop == "length" and not run.parent:
        tree.notes.add(f"{cut_off.capitalize()}; max_output_tokens in config.toml sets it.")
    if (schema := run.record.output_schema) is not None:
        text = re.sub(r"\A```\w*\n|\n```\Z", "", text.strip())
        if problem := _problem(schema, text):
            _reject(agent, text, problem)
            return
    if not text.strip():
        text = run.findings()
    tree.end(run, CutShort(text, cut_off) if reply.stop == "length" else Done(text))


def _reject(agent: Agent, text: str, problem: str) -> None:
    if agent.run.count_bad_answer() < BAD_ANSWERS_MAX:
        agent.conversation.add(UserMessage(wording.BAD_ANSWER.format(problem=problem)))
    else:
        reason = f"its answer did not match the schema: {problem}"
        agent.tree.end(agent.run, Failed(text, reason, "bad_answer"))


def _problem(schema: str, text: str) -> str | None:
    try:
        validator(schema).validate(msgspec.json.decode(text))
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        return one_line(str(error), 300)
    return None
