"""An MCP server for the tests. With an argument, it serves HTTP on the listening socket that has that descriptor."""

import os
import socket
import sys
import time

import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("sample", instructions="Prices are in cents.")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="process.info")
def info() -> str:
    return f"{os.getpid()} {dict(os.environ)}"


@server.tool()
def fail() -> str:
    raise ToolError("out of stock")


@server.tool()
def crash() -> str:
    os._exit(1)


@server.tool()
async def hang(marker: str) -> str:
    open(marker, "w").close()
    time.sleep(100)


if sys.argv[1:]:
    config = uvicorn.Config(server.streamable_http_app(), log_level="error")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
else:
    print("a stray line", flush=True)
    server.run()
