"""The traffic that each proxy is measured under."""

from dataclasses import dataclass

KIB = 1024
MIB = 1024 * KIB


@dataclass(frozen=True)
class Load:
    title: str
    connections: int = 64
    request_bytes: int = 0
    response_bytes: int = KIB
    https_origin: bool = False

    @property
    def method(self) -> str:
        return "POST" if self.request_bytes else "GET"

    @property
    def path(self) -> str:
        return f"/{self.response_bytes}"


LOADS = {
    "get": Load("1 KiB GET, 64 connections"),
    "post": Load("4 KiB POST", request_bytes=4 * KIB),
    "https": Load("HTTPS origin offering HTTP/2", https_origin=True),
    "many": Load("1,000 connections", connections=1000),
    "download": Load("1 MiB download", connections=16, response_bytes=MIB),
    "single": Load("One connection", connections=1),
}
