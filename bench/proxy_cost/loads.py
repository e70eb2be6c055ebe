"""The traffic that each proxy is measured under."""

from harness.wrk import KIB, MIB, Load

LOADS = {
    "get": Load("1 KiB GET, 64 connections"),
    "post": Load("4 KiB POST", request_bytes=4 * KIB),
    "https": Load("HTTPS origin offering HTTP/2", https_origin=True),
    "many": Load("1,000 connections", connections=1000),
    "download": Load("1 MiB download", connections=16, response_bytes=MIB),
    "single": Load("One connection", connections=1),
}
