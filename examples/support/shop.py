"""A shop's order system as an MCP server: `python shop.py [PORT]`. It keeps nothing on disk."""

import sys
from typing import TypedDict

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations


class Order(TypedDict):
    number: str
    item: str
    euros: int
    status: str


ORDERS = {
    "1001": Order(number="1001", item="kettle", euros=40, status="delivered"),
    "1002": Order(number="1002", item="teapot", euros=25, status="shipped"),
}

server = MCPServer("shop", log_level="WARNING")


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def find_order(number: str) -> Order:
    """Looks up an order's item, price and status by its number."""
    if number not in ORDERS:
        raise ToolError(f"there is no order {number}")
    return ORDERS[number]


@server.tool()
def refund(number: str) -> Order:
    """Pays the whole price of an order back to the customer."""
    order = find_order(number)
    if order["status"] == "refunded":
        raise ToolError(f"order {number} is already refunded")
    order["status"] = "refunded"
    print(f"refunded {order['euros']} euros for order {number}", flush=True)
    return order


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1]) if sys.argv[1:] else 7481)
