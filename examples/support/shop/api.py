"""The shop's order system, as openapi.yaml describes it. It keeps nothing on disk.

Whoever holds the key in SHOP_KEY can read and refund the orders of every customer.
"""

import hmac
import json
import os
from dataclasses import asdict, dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from time import time
from urllib.parse import parse_qsl, urlsplit

AUTHORIZATION = f"Bearer {os.environ['SHOP_KEY']}".encode()
Reply = tuple[int, object]


@dataclass
class Order:
    id: int
    customer: str
    item: str
    price: float
    status: str
    refunded: float = 0


@dataclass
class Refund:
    order: int
    amount: float
    reason: str
    time: int = field(default_factory=lambda: int(time()))


ORDERS = {
    "1001": Order(1001, "C-1", "teapot", 45, "delivered"),
    "1002": Order(1002, "C-1", "tea cosy", 12, "shipped"),
    "1003": Order(1003, "C-2", "kettle", 60, "delivered"),
}
REFUNDS: list[Refund] = []


def refund(order: Order, amount: float, reason: str) -> Reply:
    left = round(order.price - order.refunded, 2)
    if not 0 < amount <= left:
        return 422, {"error": f"{left} euros of this order are left to refund"}
    order.refunded += amount
    REFUNDS.append(Refund(order.id, amount, reason))
    print(f"shop: refunded {amount} euros of order {order.id}", flush=True)
    return 201, asdict(order)


def route(method: str, path: str, query: dict[str, str], body: bytes) -> Reply:
    match method, path.split("/")[1:]:
        case "GET", ["orders"]:
            orders = [it for it in ORDERS.values() if it.customer == query["customer"]]
            return 200, {"orders": [asdict(it) for it in orders]}
        case "GET", ["orders", number] if number in ORDERS:
            return 200, asdict(ORDERS[number])
        case "POST", ["orders", number, "refunds"] if number in ORDERS:
            return refund(ORDERS[number], **json.loads(body))
        case "GET", ["refunds"]:
            recent = [it for it in REFUNDS if it.time >= time() - 3600 * int(query["hours"])]
            total = sum(it.amount for it in recent)
            return 200, {"total": total, "refunds": [asdict(it) for it in recent]}
    return 404, {"error": "not found"}


class Shop(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        status, reply = self.answer()
        body = json.dumps(reply).encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self) -> None:
        self.do_GET()

    def answer(self) -> Reply:
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not hmac.compare_digest(self.headers.get("Authorization", "").encode(), AUTHORIZATION):
            return 401, {"error": "wrong key"}
        try:
            return route(self.command, url.path, dict(parse_qsl(url.query)), body)
        except (KeyError, TypeError, ValueError) as error:
            return 400, {"error": f"a parameter is missing or wrong: {error}"}


if __name__ == "__main__":
    server = HTTPServer(("127.0.0.1", int(os.environ.get("PORT", 7481))), Shop)
    print(f"shop: listening on 127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
