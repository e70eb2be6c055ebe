"""The job. It has no retries or checks of its own: it sends each record through Spillway."""

import json
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path


def send(method: str, path: str, record: str) -> str:
    with closing(HTTPConnection("127.0.0.1", 7420)) as proxy:
        proxy.request(method, path, record.encode(), {"Content-Type": "application/json"})
        answer = proxy.getresponse()
        attempts = answer.getheader("Spillway-Attempts")
        return f"{answer.status} attempts={attempts} {answer.getheader('Spillway-Reason', '')}"


def main() -> None:
    for record in Path(__file__).with_name("records.jsonl").read_text().splitlines():
        name = json.loads(record)["id"]
        payment = send("POST", "/payments/charges", record)
        row = send("PUT", f"/warehouse/rows/{name}", record)
        print(f"{name:10} payments: {payment:28} warehouse: {row}", flush=True)


if __name__ == "__main__":
    main()
