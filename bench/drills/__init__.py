"""Many workers against an API in trouble, through Spillway and with retries of their own."""
