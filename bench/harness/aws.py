"""What keeps an S3 client on this machine. With no credentials it asks a metadata address."""

ACCESS_KEY = "test-access-key"
SECRET_KEY = "test-secret-key"
REGION = "us-east-1"
DISCARD_PORT = 9


def environment(port: int = DISCARD_PORT) -> dict[str, str]:
    """The default is for a process that should not call S3 at all."""
    endpoint = f"http://127.0.0.1:{port}"
    return {
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_REGION": REGION,
        "AWS_ALLOW_HTTP": "true",
        # Every spelling, so that none is inherited from the developer's shell.
        "AWS_ENDPOINT": endpoint,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
    }
