"""A run's final answer, checked against the JSON Schema that its parent asked for."""

import re
from functools import lru_cache
from typing import TYPE_CHECKING

import msgspec

from outlayd.providers.messages import Reply, UserMessage
from outlayd.runs import wording
from outlayd.runs.run import Run
from outlayd.runs.text import one_line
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


def accept(run: Run, reply: Reply) -> None:
    """End the run with this answer, or ask for it again."""
    record, text, reason = run.record, reply.text, None
    if reply.stop == "length":
        reason = f"the answer was cut off at the output cap of {run.model.max_output_tokens} tokens"
        if not run.parent:
            run.tree.note(f"{reason.capitalize()}; max_output_tokens in config.toml sets it.")
    if record.output_schema is not None:
        text = re.sub(r"\A```\w*\n|\n```\Z", "", text.strip())
        if problem := _problem(record.output_schema, text):
            record.bad_answers += 1
            if record.bad_answers < BAD_ANSWERS_MAX:
                run.talk.add(UserMessage(wording.BAD_ANSWER.format(problem=problem)))
            else:
                run.tree.end(run, "failed", f"its answer did not match the schema: {problem}", text)
            return
    run.tree.end(run, "done", reason, text if text.strip() else None)


def _problem(schema: str, text: str) -> str | None:
    try:
        validator(schema).validate(msgspec.json.decode(text))
    except (ValueError, msgspec.DecodeError, RecursionError) as error:
        return one_line(str(error), 300)
    return None
