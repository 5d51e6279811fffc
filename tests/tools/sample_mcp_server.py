"""A real MCP server for the tests: over stdio, or over HTTP on the listening socket it is given."""

import os
import socket
import sys

import anyio
import uvicorn
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("sample")


@server.tool()
def repeat(text: str, times: int) -> str:
    """Repeat a text."""
    return text * times


@server.tool(name="about.me")
def about() -> str:
    return f"{os.getpid()} {os.environ.get('GREETING')} {os.environ.get('MADE_UP_API_KEY')}"


@server.tool()
def authorization(context: Context) -> str:
    return context.request_context.request.headers["authorization"]


@server.tool()
async def hang() -> str:
    await anyio.sleep_forever()


@server.tool()
def die() -> str:
    os._exit(1)


if __name__ == "__main__":
    print("noise", file=sys.stderr)
    if sys.argv[1:]:
        http = uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="critical"))
        http.run([socket.socket(fileno=int(sys.argv[1]))])
    else:
        server.run()
