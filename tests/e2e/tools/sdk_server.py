"""A server on any version of the official Python SDK: sdk_server.py TRANSPORT [PORT]."""

import sys

try:
    from mcp.server.mcpserver import MCPServer as Server
except ImportError:
    from mcp.server.fastmcp import FastMCP as Server

transport, *port = sys.argv[1:]
address = {"host": "127.0.0.1", "port": int(port[0])} if port else {}
is_old = Server.__name__ == "FastMCP"
server = Server("shop", **(address if is_old else {}))


@server.tool()
def stock(item: str, count: int) -> dict[str, object]:
    """Says what is in stock."""
    if count < 0:
        raise ValueError("the count is negative")
    return {"item": item, "count": count}


server.run(transport, **({} if is_old else address))
