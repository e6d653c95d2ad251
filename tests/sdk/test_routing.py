"""The hooks send prompts and the key to the configured server only."""

import pytest

from harness import IngestRelay, compute_total, run_client, run_program
from mock_api import DEFAULT_USAGE

CALL = {"action": "create"}


@pytest.fixture
def http_proxy(server):
    with IngestRelay(server.url, get_failure_status=lambda _: 502) as http_proxy:
        yield http_proxy


def build_proxy_environment(http_proxy, api):
    """Only the mock API is exempt from the proxy."""
    return {"HTTP_PROXY": http_proxy.url, "NO_PROXY": f"127.0.0.1:{api.server_port}", "NODE_USE_ENV_PROXY": "1"}


@pytest.mark.parametrize("client", ["python", "typescript"])
@pytest.mark.parametrize("host", ["127.0.0.1", "127.1", "LOCALHOST", "tollbook.localhost", "[::ffff:127.0.0.1]"])
def test_a_loopback_server_bypasses_the_http_proxy(client, host, api, server, http_proxy):
    with IngestRelay(server.url) as relay:
        hook = {"url": relay.url.replace("127.0.0.1", host)}
        run_client(client, api.url, [CALL], build_proxy_environment(http_proxy, api), hook=hook)

    assert http_proxy.received_requests == []
    assert server.get_total() == compute_total(1, [DEFAULT_USAGE])


def test_the_synchronous_upload_at_exit_bypasses_the_http_proxy(api, server, http_proxy):
    environment = build_proxy_environment(http_proxy, api)

    run_program("lifecycle.mjs", environment, api=api.url, scenario="exit", hook={"url": server.url})

    assert http_proxy.received_requests == []
    assert server.get_total() == compute_total(1, [DEFAULT_USAGE])


@pytest.mark.parametrize("client", ["python", "typescript"])
@pytest.mark.parametrize("status", [302, 307])
def test_a_redirect_is_not_followed(client, status, api, server, spool_directory):
    with IngestRelay(server.url) as target, IngestRelay(target.url, get_failure_status=lambda _: status) as relay:
        app = run_client(client, api.url, [CALL], hook={"url": relay.url, "exit_timeout": 0.5})

    assert f"status {status}" in app.stderr
    assert target.received_requests == []
    assert len(list(spool_directory.iterdir())) == 1
