"""However a process ends, the hooks lose no call and change neither its exit status nor its output."""

import pytest

from harness import compute_total, run_client, run_program
from mock_api import DEFAULT_USAGE, MESSAGE_START_USAGE

PROGRAMS = {"python": "lifecycle.py", "typescript": "lifecycle.mjs"}
COMMON_SCENARIOS = ["SIGTERM", "SIGHUP", "exception", "exit", "handler_before", "handler_after", "hook_in_thread"]
PYTHON_SCENARIOS = [*COMMON_SCENARIOS, "signal_ignored", "exit_after_fork"]
TYPESCRIPT_SCENARIOS = [*COMMON_SCENARIOS, "SIGINT", "rejection", "handler_prepended", "handler_raises"]


@pytest.fixture
def run_scenario(api, server):
    def run_with_and_without_hook(client, scenario):
        expected = run_program(PROGRAMS[client], api=api.url, scenario=scenario)
        actual = run_program(PROGRAMS[client], api=api.url, scenario=scenario, hook={"url": server.url})
        assert actual.stderr == expected.stderr
        assert actual.stdout == expected.stdout
        assert actual.returncode == expected.returncode

    return run_with_and_without_hook


@pytest.mark.parametrize(
    ("client", "scenario"),
    [("python", name) for name in PYTHON_SCENARIOS] + [("typescript", name) for name in TYPESCRIPT_SCENARIOS],
)
def test_a_finished_call_is_sent_before_the_process_ends(run_scenario, client, scenario, server, spool_directory):
    run_scenario(client, scenario)

    assert server.get_total() == compute_total(1, [DEFAULT_USAGE])
    assert list(spool_directory.iterdir()) == []


@pytest.mark.parametrize("start_method", ["fork", "spawn", "forkserver"])
def test_a_terminated_pool_sends_its_calls(run_scenario, start_method, server):
    run_scenario("python", start_method)

    assert server.get_total() == compute_total(6, [DEFAULT_USAGE] * 6)


@pytest.mark.parametrize("client", PROGRAMS)
@pytest.mark.parametrize(("scenario", "usages"), [("open_stream", [MESSAGE_START_USAGE]), ("open_request", [])])
def test_a_call_in_flight_at_sigterm_is_incomplete(run_scenario, client, scenario, usages, server):
    run_scenario(client, scenario)

    assert server.get_total() == compute_total(1, usages, incomplete_count=1)


@pytest.mark.parametrize(
    ("client", "scenario"), [("python", "SIGKILL"), ("python", "import_in_thread"), ("typescript", "SIGKILL")]
)
def test_the_next_start_sends_the_calls_of_a_process_that_could_not(run_scenario, client, scenario, api, server):
    run_scenario(client, scenario)
    run_client(client, api.url, [], hook={"url": server.url})

    assert server.get_total() == compute_total(1, [DEFAULT_USAGE])
