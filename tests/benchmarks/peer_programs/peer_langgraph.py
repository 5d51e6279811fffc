"""LangGraph, with synced SQLite checkpoints that hold deltas, as deepagents keeps them.

A helper is a subgraph that a tool calls, and it inherits the checkpointer.
"""

import scenarios  # isort: skip
import asyncio
import uuid

from deepagents import DeepAgentState
from langchain.agents import create_agent
from langchain.tools import tool
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver


@tool
async def read_file(path: str) -> str:
    """Read a file."""
    return scenarios.FILE


@tool
async def delegate(task: str) -> str:
    """Hand a task to a subagent."""
    return (await helper.ainvoke({"messages": [("user", task)]}))["messages"][-1].content


model = ChatOpenAI(
    model="gpt-4o",
    base_url=scenarios.BASE_URL,
    api_key="mock",
    max_retries=0,
    max_tokens=scenarios.MAX_TOKENS,
    streaming=True,
    stream_usage=True,
    use_responses_api=False,
)
settings = {
    "tools": [read_file, delegate],
    "system_prompt": scenarios.SYSTEM,
    "state_schema": DeepAgentState,
}
helper = create_agent(model, **settings)


async def main():
    async def run(prompt):
        answer = ""
        config = {"configurable": {"thread_id": uuid.uuid4().hex}, "recursion_limit": 2000}
        async for subgraph, (message, _) in root.astream(
            {"messages": [("user", prompt)]},
            config,
            stream_mode="messages",
            subgraphs=True,
            durability="sync",
        ):
            if message.type == "AIMessageChunk" and message.content:
                scenarios.seen["deltas"] += 1
                if not subgraph:
                    answer += message.content
        return answer

    async with AsyncSqliteSaver.from_conn_string(scenarios.DATABASE) as saver:
        root = create_agent(model, checkpointer=saver, **settings)
        await scenarios.measure(run)


asyncio.run(main())
