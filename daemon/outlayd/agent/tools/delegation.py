"""The `delegate` tool: starting a helper, and telling its parent how it ended."""

from functools import partial
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from outlay_protocol import amounts
from outlay_protocol.errors import Refusal
from outlayd.agent import answers, figures, wording
from outlayd.agent.agent import Agent, conversation_id
from outlayd.agent.jobs import Job
from outlayd.agent.records import TITLE_CHARS_MAX, Done, Failed, Parent
from outlayd.agent.run import Run
from outlayd.agent.tools.call import Call, Later, Unaffordable, no_such_tool
from outlayd.budget.requests import Denied
from outlayd.conversation.entries import Opening, Prompt
from outlayd.metering import limits
from outlayd.providers import requests
from outlayd.providers.messages import UserMessage
from outlayd.providers.models import Model
from outlayd.text import one_line
from outlayd.tools.base import Output, ToolError

_DENIALS = {
    "finishing": wording.FINISHING,
    "too_small": wording.TOO_SMALL,
    "unfunded": wording.UNFUNDED,
    "exhausted": wording.EXHAUSTED,
}


class Delegate(Struct, forbid_unknown_fields=True):
    brief: Annotated[str, Meta(min_length=1)]
    title: str | None = None
    token_budget: int | str | tuple[int | str, int | str] | None = None
    tools: list[str] | None = None
    model: str | None = None
    output: dict[str, Any] | None = None


async def delegate(call: Call, asked: Delegate) -> Later:
    """After a restart, the call finds the job that it already has."""
    jobs = call.agent.run.jobs
    job = jobs.started_by(call.key) or await _start(call, asked)

    async def output() -> Output:
        await jobs.wait_for(job)
        return (
            _for_a_script(job.worker) if call.is_a_scripts else _for_a_model(call.agent, job.worker)
        )

    return Later(output)


async def _start(call: Call, asked: Delegate) -> Job[Run]:
    agent = call.agent
    tree = agent.tree
    parent = agent.run
    conversations = agent.equipment.conversations
    tokens = _token_range(asked)
    brief = asked.brief
    schema = None
    if asked.output:
        schema = msgspec.json.encode(asked.output).decode()
        answers.validator(schema)
        brief += wording.OUTPUT_SCHEMA.format(schema=schema)
    model = await _model(agent, asked.model)
    prefix = conversations.prefix(_opening(agent, asked).prefix)
    brief_bytes = len(requests.encode(model, UserMessage(brief))) + 1
    first_call = requests.first_size(model, prefix, brief_bytes, wording.BRIEF_NOTE_BYTES_MAX)

    with parent.jobs.about_to_start(call.upcoming):
        admitted = await tree.spender.admit_helper(
            parent.payer,
            model,
            first_call,
            tokens,
            catchable=call.is_a_scripts,
            among=len(call.upcoming),
        )
    if isinstance(admitted, Denied):
        raise _refusal(agent, admitted)
    title = one_line(asked.title or asked.brief, TITLE_CHARS_MAX)
    job = tree.add_helper(Parent(parent.id, call.key), admitted, title, model, schema)
    opening = _opening(agent, asked)  # the depth limit may have moved meanwhile
    conversation = conversations.begin(conversation_id(tree, job.worker), model, opening)
    conversation.add(Prompt(brief))
    parent.jobs.start(job, partial(agent.drive_helper, job.worker, conversation), agent.nursery)
    return job


def _refusal(agent: Agent, denied: Denied) -> ToolError:
    limit = limits.named([denied.limit], agent.tree.spender.budget) if denied.limit else ""
    told = _DENIALS[denied.why].format(free=denied.free, needed=denied.needed, limit=limit)
    return ToolError(told) if denied.why == "too_small" else Unaffordable(told)


def words_of(helper: Run) -> str:
    """Of one that has ended."""
    ending = helper.record.ending
    assert ending is not None
    text = ending.text or wording.NO_FINDINGS
    return f"[Incomplete: {ending.reason}]\n{text}" if ending.reason else text


def _for_a_model(parent: Agent, helper: Run) -> Output:
    ending = helper.record.ending
    assert ending is not None
    grant = helper.payer.budget.grant
    spent = f" It used {grant.tokens.spent} of its tokens." if grant else ""
    remark = f"[Helper {ending.state}.{spent} Your budget: {figures.as_json(parent)}]"
    return Output(f"{words_of(helper)}\n\n{remark}", is_error=isinstance(ending, Failed))


def _for_a_script(helper: Run) -> Output:
    """An answer that was cut short is still an answer, unless it had to match a schema."""
    ending = helper.record.ending
    assert ending is not None
    is_json = helper.record.output_schema is not None
    if isinstance(ending, Done) or (ending.state == "done" and not is_json):
        return Output(words_of(helper), is_json=is_json)
    return Output(words_of(helper), is_error=True, ran_out=ending.ran_out)


def _token_range(asked: Delegate) -> tuple[int, int] | None:
    if asked.token_budget is None:
        return None
    ends = asked.token_budget if isinstance(asked.token_budget, tuple) else [asked.token_budget] * 2
    try:
        least, most = (amounts.parse(end, "tokens") for end in ends)
    except Refusal as refusal:
        raise ToolError(f"token_budget: {refusal.message}") from None
    if least > most:
        raise ToolError("token_budget: give the smaller number first")
    return least, most


def _opening(parent: Agent, asked: Delegate) -> Opening:
    toolbox = parent.equipment.toolbox
    parents_tools = parent.tool_names
    named = set(asked.tools or ())
    if lacking := named.difference(parents_tools):
        raise no_such_tool(parent, min(lacking))
    names = (toolbox.for_every_helper.intersection(parents_tools) | named) - {"delegate"}
    budget = parent.run.payer.budget
    if budget.depth + 1 < budget.tree.account.depth.most:
        names.add("delegate")
    return toolbox.opening(names)


async def _model(parent: Agent, name: str | None) -> Model:
    """An agent may choose among the person's providers, and never its way out of a dollar limit."""
    tree = parent.tree
    models = tree.record.models
    if not name:
        return models[tree.record.helper_model]
    if name in models:
        return models[name]
    try:
        model, credentials = await parent.equipment.find_model(name)
        if model.price is None and any(known.price for known in models.values()):
            raise Refusal("unpriced_model", "its price is not known")
    except Refusal as refusal:
        known = ", ".join(models)
        raise ToolError(f"Cannot use that model: {refusal.message}. Use one of: {known}.") from None
    tree.add_model(model, credentials)
    return model
