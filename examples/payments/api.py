"""Stands in for the payments API, the warehouse and both alert channels."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CUSTOMERS = {"ada", "grace"}
THROTTLE_ONCE = {"throttled"}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = json.loads(self.read_body())
        if self.path == "/alerts":
            print(f"alert: {body['rule']} {body['status']}: {body['summary']}", flush=True)
            self.answer(200)
        elif self.path == "/pager":
            print(f"page: {body['event_action']}", flush=True)
            self.answer(202)
        elif body["id"] in THROTTLE_ONCE:
            THROTTLE_ONCE.discard(body["id"])
            self.answer(429, "slow_down")
        elif body["customer"] not in CUSTOMERS:
            self.answer(404, "customer_unknown")
        else:
            print(f"paid: {json.dumps(body)}", flush=True)
            self.answer(201)

    def do_PUT(self) -> None:
        self.read_body()
        if self.path.startswith("/customers/"):
            CUSTOMERS.add(self.path.removeprefix("/customers/"))
        elif "--stall-warehouse" in sys.argv:
            self.rfile.read()  # Silent until the caller gives up.
            return
        self.answer(200)

    def read_body(self) -> bytes:
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def answer(self, status: int, error: str | None = None) -> None:
        body = json.dumps({"error": {"code": error}} if error else {}).encode()
        self.send_response_only(status)
        if status == 429:
            self.send_header("Retry-After", "2")
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    ThreadingHTTPServer(("127.0.0.1", 7430), Handler).serve_forever()
