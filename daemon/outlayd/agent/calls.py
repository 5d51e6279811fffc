"""Sending a run's conversation to its model, through the spender's door."""

from collections.abc import Callable

from outlayd.agent.agent import Agent
from outlayd.budget.members import OUTPUT_TOKENS_MIN
from outlayd.budget.requests import MakeClosingCall, NoMoreCalls
from outlayd.metering.bounds import Bound, Cause
from outlayd.metering.spender import Paid, Withdrawn
from outlayd.providers.credentials import Credentials
from outlayd.providers.messages import Failure, Reply
from outlayd.providers.requests import Size

Result = Paid[Reply] | Failure | MakeClosingCall | NoMoreCalls | Withdrawn


async def call_model(
    agent: Agent,
    cause: Cause,
    size: Size,
    prepare: Callable[[], None],
    output_tokens: int,
    output_tokens_min: int = OUTPUT_TOKENS_MIN,
) -> Result:
    """`prepare` puts the conversation in its final form, once the call is admitted.

    The run may have ended by the time that this returns. Settling its call can leave another run
    of the tree with too little, and under the policy `fail` that ends them all.
    """
    run = agent.run
    conversation = agent.conversation
    feed = agent.tree.feed
    is_shown_live = not run.parent and cause in ("turn", "closing")

    async def send(output_cap: int, credentials: Credentials) -> Reply | Failure:
        body = conversation.body(output_cap, tools_off=cause != "turn")
        transport = agent.equipment.transport
        if not is_shown_live:
            return await transport.send(run.model, credentials, body, _ignore)
        feed.start_speech(run.name)
        try:
            return await transport.send(run.model, credentials, body, feed.speak)
        finally:
            feed.end_speech()

    def is_wanted() -> bool:
        """A message that came while a turn waited belongs in that turn."""
        return not (run.record.mail and cause == "turn")

    is_opening = not run.parent and not conversation.has_reply
    bound = Bound(size, output_tokens, output_tokens_min, cause, is_opening)
    return await agent.tree.spender.call(
        run.payer, run.model, bound, send, prepare=prepare, is_wanted=is_wanted
    )


def _ignore(text: str) -> None:
    pass
