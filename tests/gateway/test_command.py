"""`flexure serve` as a user runs it."""

import asyncio
import json
import signal
import socket
import sys

import aiohttp
import pytest

import flexure
from flexure.batching import BatchPlan
from tests.gateway.harness import FOR_EVER, MODEL, SYSTEM, Rig, perfect, proxied, truths
from tests.simulator import parcel_rows, serving


@pytest.fixture
def endpoint():
    with serving(perfect()) as running:
        yield running


@pytest.mark.slow
@pytest.mark.anyio
async def test_sigterm_drains_and_exits_0(plan_file, endpoint):
    """The command treats SIGTERM as Ctrl-C, so this covers both."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "flexure", "serve", "--plan", plan_file, "--port", "0"),
        "--merge-anonymous",
        *("--base-url", endpoint.url, "--window", str(FOR_EVER), "--check-share", "0"),
        stdout=asyncio.subprocess.PIPE,
    )
    try:
        url = (await process.stdout.readline()).decode().split()[-1]
        async with aiohttp.ClientSession() as client:
            rig = Rig(url.removesuffix("/v1"), client, endpoint, [], [])
            waiting = asyncio.create_task(rig.ask(range(3)))
            await rig.reaches("requests_under_way", 3)
            process.send_signal(signal.SIGTERM)
            assert [each.answer for each in await waiting] == truths(range(3))
        assert await process.wait() == 0
    finally:
        if process.returncode is None:
            process.kill()


def test_a_port_in_use_is_named(cli, plan_file):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        url = f"http://127.0.0.1:{port}/v1"
        done = cli("serve", "--plan", plan_file, "--port", port, "--base-url", url)
    assert done.status == 2
    assert f"port {port} of 127.0.0.1: it is in use" in " ".join(done.err.split())


@pytest.mark.parametrize(
    ("model", "flags", "reason"),
    [
        ("openai/simulated", ["-m", "openai/another"], "what is fragile differs between models"),
        ("anthropic/claude", [], "OpenAI's protocol"),
        ("some_module:function", [], "OpenAI's protocol"),
        ("local/file.py:function", [], "OpenAI's protocol"),
        ("openai/simulated", ["--window", "-1"], "--window must be at least 0"),
        ("openai/simulated", ["--port", "70000"], "--port must be at most 65535"),
    ],
)
def test_what_cannot_be_served_is_refused(cli, workspace, plan, model, flags, reason):
    (workspace / "plan.json").write_text(json.dumps(plan.to_json() | {"model": model}))
    done = cli("serve", "--plan", "plan.json", *flags)
    assert done.status == 2
    assert reason in " ".join(done.err.split())


@pytest.mark.anyio
async def test_a_plan_that_a_job_left_unproven_is_refused(endpoint):
    job = {"base_url": endpoint.url, "system": SYSTEM, "max_drop": 5, "sizes": "4", "quiet": True}
    answers = flexure.answer(parcel_rows(600, False), f"openai/{MODEL}", **job)
    left = BatchPlan.load(answers.folder / "plan.json")
    assert left.batches
    with pytest.raises(flexure.InputError, match="nothing proves its budget"):
        async with proxied(left):
            pass
