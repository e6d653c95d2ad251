"""The usage that the hooks keep on disk until the server has acknowledged it."""

import json
import stat
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

from harness import API_KEY, IngestRelay, Server, compute_total, run_client
from mock_api import DEFAULT_USAGE, MESSAGE_START_USAGE

CALL = {"action": "create"}
FLUSH = {"action": "flush"}
ALL_SENT = {"flushed": True, "dropped": 0}

pytestmark = pytest.mark.parametrize("client", ["python", "typescript"])


def spool_calls(client, api, relay, steps, environment=None, **hook_options):
    """Runs an app during an outage of `relay`."""
    relay.get_failure_status = lambda _: 503
    app = run_client(client, api.url, steps, environment, hook={"url": relay.url, "exit_timeout": 0.2, **hook_options})
    relay.get_failure_status = lambda _: None
    return app


def list_billing_facts(server):
    names = ["model", "cost_usd", "confidence", "error", "app", "user", "conversation_id", "tags", "timed"]
    return sorted(({name: call[name] for name in names} for call in server.list_calls()), key=str)


def test_spooled_usage_has_no_text_and_the_same_price(client, api, server, spool_directory, tmp_path):
    keywords = ["hello", "gzip", "compact", "search", "fallback", "refusal", "invalid"]
    steps: list[dict[str, Any]] = [
        *({"action": action, "prompt": keyword} for action in ("create", "iterate_events") for keyword in keywords),
        {"action": "iterate_events", "prompt": "stream_error"},
        {"action": "close_early", "prompt": "stall"},
        {"action": "create", "prompt": "stall", "timeout": 0.2},
    ]
    steps = [{**step, "body": {"system": "confidential"}} for step in steps]
    one_hour_marker = {"type": "ephemeral", "ttl": "1h"}
    steps.append({**CALL, "prompt": "no_ttl", "body": {"cache_control": one_hour_marker}})
    labels = {"app": "shop", "user": "ann", "conversation": "c1", "tags": {"team": "care"}}
    (tmp_path / "reference").mkdir()

    with IngestRelay(server.url) as relay, Server(tmp_path / "reference") as reference_server:
        app = spool_calls(client, api, relay, steps, key="dummy-tollbook-key", **labels)
        assert f"the next start sends their usage from {spool_directory}" in app.stderr
        assert stat.S_IMODE(spool_directory.stat().st_mode) == 0o700
        assert {stat.S_IMODE(path.stat().st_mode) for path in spool_directory.iterdir()} == {0o600}
        spooled_text = "".join(path.read_text() for path in spool_directory.iterdir())
        secrets = [API_KEY, "dummy-tollbook-key", "confidential", "hello", '"text"', "A summary", "simulated"]
        assert [secret for secret in secrets if secret in spooled_text] == []

        run_client(client, api.url, [], hook={"url": relay.url})
        run_client(client, api.url, steps, hook={"url": reference_server.url, **labels})

        assert server.get_total()["calls"] == len(steps)
        assert server.get_total() == reference_server.get_total()
        assert list_billing_facts(server) == list_billing_facts(reference_server)
    assert list(spool_directory.iterdir()) == []


def test_spooled_usage_has_the_ttl_of_uniform_markers(client, api, server, spool_directory):
    def build_step(*ttls):
        system = [{"type": "text", "text": "a", "cache_control": {"type": "ephemeral", "ttl": ttl}} for ttl in ttls]
        return {**CALL, "body": {"system": system}}

    with IngestRelay(server.url) as relay:
        spool_calls(client, api, relay, [build_step("1h", "1h"), build_step("1h", "5m")])

    records = [json.loads(path.read_text()) for path in spool_directory.iterdir()]
    assert [record["request"] for record in sorted(records, key=lambda record: record["response"]["id"])] == [
        {"model": "claude-opus-5", "cache_control": {"type": "ephemeral", "ttl": "1h"}},
        {"model": "claude-opus-5"},
    ]


def test_spooled_usage_merges_with_a_call_whose_acknowledgement_was_lost(client, api, server):
    steps = [
        CALL,
        {**CALL, "prompt": "invalid"},
        {"action": "close_early", "prompt": "stall"},
        {**CALL, "prompt": "stall", "timeout": 0.2},
    ]
    expected_total = compute_total(4, [DEFAULT_USAGE, MESSAGE_START_USAGE], incomplete_count=2)

    with IngestRelay(server.url) as relay:
        relay.forwards_failed_requests = True
        spool_calls(client, api, relay, [*steps, {**FLUSH, "timeout": 1}])
        assert server.get_total() == expected_total
        relay.received_requests.clear()
        run_client(client, api.url, [], hook={"url": relay.url})

    assert len(relay.received_requests) == 1
    assert server.get_total() == expected_total


def test_spooled_usage_goes_only_to_its_server(client, api, server, spool_directory):
    with IngestRelay(server.url) as relay:
        spool_calls(client, api, relay, [CALL])
        run_client(client, api.url, [], hook={"url": server.url})

    assert server.get_total() == compute_total(0)
    assert len(list(spool_directory.iterdir())) == 1


def test_concurrent_processes_send_a_large_spool_once(client, api, server, spool_directory):
    call_count = 2500

    with IngestRelay(server.url) as relay, ThreadPoolExecutor() as executor:
        spool_calls(client, api, relay, [CALL])
        [path] = spool_directory.iterdir()
        for index in range(1, call_count):
            path.with_stem(f"{path.stem}{index}").write_text(path.read_text().replace('_1"', f'_1_{index}"'))
        steps = [{**FLUSH, "timeout": 40}]
        apps = executor.map(lambda name: run_client(name, api.url, steps, hook={"url": relay.url}), [client, "python"])
        assert [app.results for app in apps] == [[ALL_SENT]] * 2

    assert server.get_total() == compute_total(call_count, [DEFAULT_USAGE] * call_count)
    assert list(spool_directory.iterdir()) == []


def test_the_spool_directory_comes_from_the_option_or_the_environment(client, api, server, tmp_path):
    home = {"TOLLBOOK_SPOOL_DIR": "", "HOME": str(tmp_path / "home")}

    with IngestRelay(server.url) as relay:
        spool_calls(client, api, relay, [CALL], spool_dir=str(tmp_path / "option"))
        spool_calls(client, api, relay, [CALL], {**home, "XDG_STATE_HOME": str(tmp_path / "state")})
        spool_calls(client, api, relay, [CALL], home)

    directories = sorted(str(path.parent.relative_to(tmp_path)) for path in tmp_path.rglob("*.jsonl"))
    assert directories == ["home/.local/state/tollbook", "option", "state/tollbook"]


def test_usage_stays_in_memory_if_the_spool_is_not_writable(client, api, server, spool_directory):
    spool_directory.write_text("not a directory")

    with IngestRelay(server.url) as relay:
        failed_app = spool_calls(client, api, relay, [CALL])
        app = run_client(client, api.url, [CALL, CALL, FLUSH], hook={"url": relay.url, "queue_bytes": 0})

    assert "1 are lost" in failed_app.stderr
    assert app.results[-1] == ALL_SENT
    assert server.get_total() == compute_total(2, [DEFAULT_USAGE] * 2)
