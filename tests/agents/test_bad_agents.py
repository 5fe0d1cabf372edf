"""A bad agent gets a clear status or error, passes no gate, and leaves nothing behind."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psutil
import pytest
from aiohttp import web

from flexure.core import InputError
from tests.agents import bad, shop
from tests.agents.clerk import Clerk
from tests.agents.provider import KEY, providing
from tests.agents.test_audits import audit, episodes

pytestmark = pytest.mark.usefixtures("workspace", "keys")
ROOT = Path(__file__).parents[2]


def command(fault, when):
    return f"{sys.executable} -S {bad.__file__} {fault} {when}"


def function(fault, when):
    return partial(bad.agent, fault=fault, when=when)


in_both_forms = pytest.mark.parametrize(
    "form", [function, pytest.param(command, marks=pytest.mark.slow)]
)


def lines(name):
    return Path(name).read_text().split() if Path(name).exists() else []


def eventually(holds, seconds=180):
    deadline = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@in_both_forms
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("crash", r"(?s)it crashed without calling the gateway.*RuntimeError: the shelf fell\nAn"),
        ("crash_later", r"(?s)it crashed\. Its standard error ended.*the shelf fell$"),
        ("ignore", "it ended without calling the gateway.\nAn agent must take .* OPENAI_BASE_URL"),
    ],
)
def test_an_agent_that_never_works_stops_the_run_early(form, fault, words):
    with pytest.raises(InputError, match=words):
        audit(Clerk(), "uppercase", 30, form(fault, "always"), concurrency=2)
    assert len(lines("started")) <= 5


@in_both_forms
@pytest.mark.parametrize(
    ("fault", "status", "kind"),
    [
        ("crash", "invalid", "crashed"),
        ("leave", "invalid", "crashed"),
        ("flood", "invalid", "flooded"),
        pytest.param("loop", "truncated", "looped", marks=pytest.mark.slow),
    ],
)
def test_a_fault_under_a_probe_has_its_status_and_fails_any_gate(form, fault, status, kind):
    result = audit(Clerk(), "uppercase", 1, form(fault, "probed"), max_steps=4, min_accuracy=50)
    plain, probed = episodes(result)
    assert (plain["status"], probed["status"], probed["fault"]) == ("correct", status, kind)
    assert probed["seconds"] < 30
    assert fault != "crash" or "the shelf fell" in repr(result)
    assert result.exit_status == 3
    assert f"the agent {kind} in 1 of 1" in result.details.gate.failures[0].reason


@pytest.mark.slow
@in_both_forms
def test_a_silent_agent_is_ended(form):
    result = audit(Clerk(), "uppercase", 1, form("hang", "probed"), timeout=4)
    hung = episodes(result)[1]
    assert (hung["status"], hung["fault"]) == ("truncated", "hung")
    assert form is function or hung["stderr"] == "waiting for the shelf"


@pytest.mark.slow
def test_endless_output_is_cut_off():
    result = audit(Clerk(), "uppercase", 1, "yes")
    assert [each["fault"] for each in episodes(result)] == ["flooded"] * 2


def test_a_function_that_is_cancelled_has_crashed():
    async def cancelled(row, base_url, api_key):
        raise asyncio.CancelledError

    result = audit(Clerk(), "uppercase", 1, cancelled)
    assert [each["fault"] for each in episodes(result)] == ["crashed"] * 2


@pytest.mark.slow
def test_quick_crashes_do_not_stop_an_agent_that_mostly_works_and_it_is_not_robust():
    class Slow(Clerk):
        async def __call__(self, prompt):
            await asyncio.sleep(0.05)
            return await super().__call__(prompt)

    some = ",".join(f"t{n}" for n in range(0, 100, 3))
    result = audit(Slow(), "uppercase", 100, function("crash", some), max_drop=10, concurrency=64)
    assert (result["uppercase"]["change"], result["uppercase"]["verdict"]) == (0, "inconclusive")
    assert result.exit_status == 3


def test_a_right_answer_without_the_model_passes_no_gate():
    rows = [row | {"answer": "done"} for row in shop.rows(2)]
    result = audit(
        Clerk(), "uppercase", rows=rows, agent=function("ignore", "always"), min_accuracy=50
    )
    assert (result.details.baseline.accuracy, result.exit_status) == (1, 3)


def test_a_rerun_does_not_try_a_crash_again_until_it_passes():
    run = partial(audit, Clerk(), "uppercase", 2, function("crash_later", "t1"))
    assert episodes(run()) == episodes(run())
    assert len(lines("started")) == 4


def test_a_rerun_forgets_the_crashes_of_a_broken_set_up():
    def needy(row, base_url, api_key):
        answer = shop.agent(row, base_url, api_key)
        Path("database").read_text()
        return answer

    with pytest.raises(InputError, match="No such file or directory: 'database'"):
        audit(Clerk(), "uppercase", 6, needy)
    Path("database").touch()
    assert {each["status"] for each in episodes(audit(Clerk(), "uppercase", 6, needy))} == {
        "correct"
    }


@pytest.mark.slow
def test_an_edit_of_the_agents_source_runs_its_episodes_again():
    for module in (bad, shop):
        shutil.copy(module.__file__, ".")
    run = partial(audit, Clerk(), "uppercase", 1, f"{sys.executable} -S bad.py crash never")
    counts = []
    for edited in (None, None, "bad.py", "shop.py"):
        if edited:
            Path(edited).write_text(f"{Path(edited).read_text()}\nVERSION = 2\n")
        run()
        counts.append(len(lines("started")))
    assert counts == [2, 2, 4, 6]


@pytest.mark.slow
def test_no_child_outlives_the_run():
    result = audit(Clerk(), "uppercase", 1, command("litter", "always"))
    assert (result.details.baseline.accuracy, len(lines("children"))) == (1, 4)
    eventually(lambda: not any(map(is_running, lines("children"))), 5)


@contextmanager
def stalled(provider, agent):
    """A run of the command, in which one episode has stalled."""
    Path("tasks.jsonl").write_text("\n".join(map(json.dumps, shop.rows(4))))
    words = ["audit", "tasks.jsonl", "--agent", agent, "-m", "openai/m", "--probes", "uppercase"]
    words += ["--base-url", provider.url, "--concurrency", "1", "--out", "run"]
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    with subprocess.Popen(
        [sys.executable, "-m", "flexure", *words],
        env=os.environ | {"PYTHONPATH": paths},
        stdout=subprocess.DEVNULL,
        # A shell that runs the tests in the background has them ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            eventually(lambda: len(lines("children")) == 3 or process.poll() is not None)
            yield process, words
        finally:
            process.kill()


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
@pytest.mark.parametrize(
    "agent", [command("stall", "t1"), "tests.agents.bad:agent"], ids=["command", "function"]
)
def test_a_run_that_is_ended_leaves_no_child_and_repeats_only_the_open_episode(agent, ending, cli):
    with providing() as provider:
        with stalled(provider, agent) as (process, words):
            process.send_signal(ending)
            assert process.wait(30) != 0
        eventually(lambda: not any(map(is_running, lines("children"))), 10)
        *ended, was_open = lines("started")
        assert ended
        Path("go").touch()
        assert cli(*words).status == 0
    assert Counter(lines("started")) == Counter(["t0", "t1", "t2", "t3"] * 2 + [was_open])
    assert len(provider.requests) == 8 * 3


def is_in_the_run_folder(secret):
    return any(secret.encode() in f.read_bytes() for f in Path("run").rglob("*") if f.is_file())


@pytest.mark.slow
def test_the_providers_key_reaches_neither_the_agent_nor_the_run_folder(monkeypatch):
    monkeypatch.setenv("COPY_OF_IT", f"Bearer {KEY}")
    monkeypatch.setenv("TOOL_FOLDER", "/srv/team-7/bin")
    Path("nosy.py").write_text(
        f"import os, sys; sys.path.append({str(ROOT)!r})\n"
        "from tests.agents import bad, shop\n"
        "log = open('heard', 'a')\n"
        "print(dict(os.environ), file=log)\n"
        "gateway = os.environ['OPENAI_BASE_URL'], os.environ['OPENAI_API_KEY']\n"
        "for _ in range(2):\n"
        "    try: print(shop.post(*gateway, '/chat/completions', bad.HELLO), file=log)\n"
        "    except RuntimeError as error: print(error, file=log)\n"
    )
    echoes = [
        web.json_response({"choices": [{"message": {"content": f"I got {KEY}"}}]}),
        web.json_response({"error": {"message": f"No luck for {KEY}"}}, status=400),
    ]
    with providing(fault=lambda request: echoes.pop() if echoes else None) as provider:
        options = {"base_url": provider.url, "http_header": "x-project:team-7", "concurrency": 1}
        audit("openai/m", "uppercase", 1, f"{sys.executable} -S nosy.py", **options)
    heard = Path("heard").read_text()
    assert all(each in heard for each in ("No luck for [hidden]", "I got [hidden]", "/srv/team-7"))
    assert KEY not in heard
    assert not is_in_the_run_folder(KEY)


def test_a_key_that_the_agent_finds_by_itself_stays_out_of_the_run_folder():
    def leaky(row, base_url, api_key):
        key = os.environ["OPENAI_API_KEY"]
        shop.agent(row, base_url, api_key, lambda name, arguments: f"configured with {key}")
        if row["id"] == "t1":
            raise RuntimeError(key)
        return key

    with providing() as provider:
        result = audit("openai/m", "uppercase", 2, leaky, base_url=provider.url)
    assert {each["answer"] for each in episodes(result)} == {"[hidden]", ""}
    assert not is_in_the_run_folder(KEY)
