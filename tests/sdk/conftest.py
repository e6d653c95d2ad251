import socket

import pytest

from harness import CLIENTS, ENVIRONMENT, Server, Service, run_client, wait_until
from mock_api import MockApi


@pytest.fixture(autouse=True)
def spool_directory(tmp_path_factory, monkeypatch):
    directory = tmp_path_factory.mktemp("state") / "spool"
    monkeypatch.setitem(ENVIRONMENT, "TOLLBOOK_SPOOL_DIR", str(directory))
    return directory


@pytest.fixture
def api():
    with MockApi() as api:
        yield api


@pytest.fixture
def server(tmp_path):
    with Server(tmp_path) as server:
        yield server


@pytest.fixture
def unreachable_url():
    """The URL of a port that is bound but not listening, and so refuses connections."""
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound_socket.getsockname()[1]}"


@pytest.fixture(params=CLIENTS)
def client(request):
    return request.param


@pytest.fixture(params=["hook", "proxy"])
def run_and_record(request, client, api, server, tmp_path):
    """Runs `steps` through a hook or the proxy, and returns their results once the server has `call_count` calls."""

    def run_with_hook(steps, call_count, upstream=api.url, **plan):
        # No flush: the hook must send the calls at process exit.
        app = run_client(client, upstream, steps, hook={"url": server.url, "app": "shop"}, **plan)
        assert app.stderr == ""
        assert server.get_total()["calls"] == call_count
        return app.results

    def run_with_proxy(steps, call_count, upstream=api.url, **plan):
        with Service(tmp_path, "proxy", "--server", server.url, "--upstream", upstream, "--app", "shop") as proxy:
            app = run_client(client, proxy.url, steps, **plan)
            wait_until(lambda: proxy.get_json("/_tollbook/status")["sent"] >= call_count)
            assert proxy.get_json("/_tollbook/status")["queued"] == 0
        return app.results

    return run_with_hook if request.param == "hook" else run_with_proxy
