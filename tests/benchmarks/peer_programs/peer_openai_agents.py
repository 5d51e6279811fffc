"""openai-agents, with a SQLiteSession for each agent.

`Agent.as_tool` takes one session for all its calls, so a helper runs in a function tool.
"""

import scenarios  # isort: skip
import asyncio
import uuid
from contextlib import closing

from agents import (
    Agent,
    ModelSettings,
    OpenAIChatCompletionsModel,
    Runner,
    SQLiteSession,
    function_tool,
    set_tracing_disabled,
)
from openai import AsyncOpenAI


async def run(prompt):
    with closing(SQLiteSession(uuid.uuid4().hex, scenarios.DATABASE)) as session:
        result = Runner.run_streamed(agent, prompt, session=session, max_turns=1000)
        async for event in result.stream_events():
            if event.type == "raw_response_event":
                scenarios.seen["deltas"] += event.data.type == "response.output_text.delta"
        return result.final_output


@function_tool
async def read_file(path: str) -> str:
    """Read a file."""
    return scenarios.FILE


@function_tool(failure_error_function=None)
async def delegate(task: str) -> str:
    """Hand a task to a subagent."""
    return await run(task)


set_tracing_disabled(True)
client = AsyncOpenAI(base_url=scenarios.BASE_URL, api_key="mock", max_retries=0)
agent = Agent(
    name="agent",
    instructions=scenarios.SYSTEM,
    tools=[read_file, delegate],
    model=OpenAIChatCompletionsModel("gpt-4o", client),
    model_settings=ModelSettings(max_tokens=scenarios.MAX_TOKENS, include_usage=True),
)
asyncio.run(scenarios.measure(run))
