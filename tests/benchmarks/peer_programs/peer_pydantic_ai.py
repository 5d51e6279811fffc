"""pydantic-ai, made durable by DBOS on SQLite. A helper is a child workflow, with shared usage."""

import scenarios  # isort: skip
import asyncio

from dbos import DBOS
from openai import AsyncOpenAI
from pydantic_ai import Agent, RunContext, Tool, UsageLimits
from pydantic_ai.durable_exec.dbos import DBOSDurability
from pydantic_ai.messages import PartDeltaEvent, TextPartDelta
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

LIMITS = UsageLimits(request_limit=2000)

DBOS(
    config={
        "name": "bench",
        "system_database_url": f"sqlite:///{scenarios.DATABASE}",
        "enable_otlp": False,
        "log_level": "ERROR",
    }
)


async def count_deltas(context, events):
    async for event in events:
        if isinstance(event, PartDeltaEvent):
            scenarios.seen["deltas"] += isinstance(event.delta, TextPartDelta)


@DBOS.step()
async def read_file(path: str) -> str:
    """Read a file."""
    return scenarios.FILE


async def delegate(context: RunContext, task: str) -> str:
    """Hand a task to a subagent."""
    return (await agent.run(task, usage=context.usage, usage_limits=LIMITS)).output


@DBOS.workflow()
async def run(prompt):
    return (await agent.run(prompt, usage_limits=LIMITS)).output


client = AsyncOpenAI(base_url=scenarios.BASE_URL, api_key="mock", max_retries=0)
agent = Agent(
    OpenAIChatModel("gpt-4o", provider=OpenAIProvider(openai_client=client)),
    name="agent",
    instructions=scenarios.SYSTEM,
    tools=[read_file, Tool(delegate, metadata={"dbos": {"child_workflow": {}}})],
    capabilities=[DBOSDurability(event_stream_handler=count_deltas)],
    model_settings={"max_tokens": scenarios.MAX_TOKENS},
)
DBOS.launch()
try:
    asyncio.run(scenarios.measure(run))
finally:
    DBOS.destroy()
