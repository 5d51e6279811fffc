"""The `delegate` tool: starting a helper, and telling its parent how it ended."""

from collections.abc import Awaitable, Callable
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from outlay_protocol import amounts
from outlay_protocol.errors import Refusal
from outlayd import config
from outlayd.budget.members import RunBudget, grant_minimum
from outlayd.budget.requests import Denied, Spawn
from outlayd.providers import requests
from outlayd.providers.finder import Finder
from outlayd.providers.messages import UserMessage
from outlayd.providers.models import Model
from outlayd.runs import answers, figures, limits, wording
from outlayd.runs.conversation import opening_size
from outlayd.runs.entries import Opening, Place, Prompt, is_in_script
from outlayd.runs.records import RunRecord
from outlayd.runs.run import Run
from outlayd.runs.text import one_line
from outlayd.runs.tool_use import no_such_tool
from outlayd.tools.base import Output, ToolError, parser_of

Driver = Callable[[Run], Awaitable[None]]

TITLE_CHARS_MAX = 60

_DENIALS = {
    "finishing": wording.FINISHING,
    "too_small": wording.TOO_SMALL,
    "unfunded": wording.UNFUNDED,
    "exhausted": wording.EXHAUSTED,
}


class Unaffordable(ToolError):
    """A limit kept a helper from starting."""


class Delegate(Struct, forbid_unknown_fields=True):
    brief: Annotated[str, Meta(min_length=1)]
    title: str | None = None
    token_budget: int | str | tuple[int | str, int | str] | None = None
    tools: list[str] | None = None
    model: str | None = None
    output: dict[str, Any] | None = None


_parse = parser_of(Delegate)


async def start(parent: Run, place: Place, arguments: str) -> Run:
    """The helper for this call: the one that it already has, or a new one."""
    tree, host, key = parent.tree, parent.host, (parent.talk.step, *place)
    if key in parent.children:
        return parent.children[key]
    if "delegate" not in parent.tool_names:
        raise Unaffordable(wording.AT_DEPTH_LIMIT)
    asked: Delegate = _parse(arguments)
    tokens, brief, schema = _token_range(asked), asked.brief, None
    if asked.output:
        schema = msgspec.json.encode(asked.output).decode()
        answers.validator(schema)
        brief += wording.OUTPUT_SCHEMA.format(schema=schema)
    quoter = tree.host.ledger.quoter(await _model(parent, asked.model))
    brief_bytes = len(requests.encode(quoter.model, UserMessage(brief))) + 1
    prefix = host.stored_prefix(_opening(parent, asked).prefix)
    bound = opening_size(quoter, prefix, brief_bytes).bound + wording.BRIEF_NOTE_BYTES_MAX

    minimum = grant_minimum(quoter.quote, bound)
    catchable, among = is_in_script(place), len(parent.unstarted)
    outcome = await parent.ask(
        Spawn(parent.budget, tokens, minimum, catchable=catchable, among=among)
    )
    if isinstance(outcome, Denied):
        kind = ToolError if outcome.why == "too_small" else Unaffordable
        limit = limits.named([outcome.limit], tree.budget) if outcome.limit else ""
        told = _DENIALS[outcome.why].format(free=outcome.free, needed=outcome.needed, limit=limit)
        raise kind(told)
    assert isinstance(outcome, RunBudget)
    record = RunRecord(
        id=host.store.next_id("run"),
        parent=parent.record.id,
        call=key,
        title=one_line(asked.title or asked.brief, TITLE_CHARS_MAX),
        model=quoter.model.name,
        output_schema=schema,
    )
    helper = tree.add_helper(parent, record, outcome)
    talk = helper.open_conversation()
    talk.add(_opening(parent, asked))  # the depth limit may have moved meanwhile
    talk.add(Prompt(brief))
    return helper


def words_of(helper: Run) -> str:
    text, reason = helper.record.answer or wording.NO_FINDINGS, helper.record.reason
    return f"[Incomplete: {reason}]\n{text}" if reason else text


def result(parent: Run, helper: Run) -> Output:
    record, text = helper.record, words_of(helper)
    spent = f" It used {helper.grant.tokens.spent} of its tokens." if helper.grant else ""
    text += f"\n\n[Helper {record.ending}.{spent} Your budget: {figures.as_json(parent)}]"
    return Output(text, is_error=record.ending == "failed")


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


def _opening(parent: Run, asked: Delegate) -> Opening:
    own, toolbox = parent.tool_names, parent.tree.toolbox
    if lacking := set(asked.tools or ()).difference(own):
        raise no_such_tool(parent, min(lacking))
    names = toolbox.for_every_helper.intersection(own).union(asked.tools or ()) - {"delegate"}
    if parent.budget.depth + 1 < parent.budget.tree.account.depth.most:
        names.add("delegate")
    return toolbox.opening(names)


async def _model(parent: Run, name: str | None) -> Model:
    """An agent may choose among the person's providers, and never its way out of a dollar limit."""
    tree = parent.tree
    models, usual = tree.record.models, tree.record.models[tree.record.helper_model]
    if not name:
        return usual
    if name in models:
        return models[name]
    try:
        settings = config.load(tree.host.home.config)
        providers = {known.partition("/")[0] for known in models}
        if name.partition("/")[0] not in providers and name not in settings.models:
            raise Refusal("no_model", "the user has not chosen its provider")
        finder = Finder(
            tree.host.home, settings, tree.variables.values, tree.session.record.directory
        )
        model, credentials = await finder.resolve(name)
        if model.price is None and any(known.price for known in models.values()):
            raise Refusal("unpriced_model", "its price is not known")
    except Refusal as refusal:
        known = ", ".join(models)
        raise ToolError(f"Cannot use that model: {refusal.message}. Use one of: {known}.") from None
    tree.credentials[model.name] = credentials
    models[model.name] = model
    tree.save()
    return model
