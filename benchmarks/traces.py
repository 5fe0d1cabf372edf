"""Audits of recorded traces: their false alarms, their size, and what lean contexts would save.

From the repository root: python -m benchmarks.traces NAME, where NAME is alarms,
size EPISODES STEPS, tau DATA or granite.
"""

import json
import resource
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import flexure
from flexure.api.demo import DEMOS
from flexure.demo import shop
from tests.agents.archive import Archivist, recordings
from tests.agents.shop import post

FIRST_SEED = 1000


def alarms(seeds="100"):
    """Simulated: a fifth of the askings of an episode go wrong at every step, edited or not."""
    for count in (10, 40):
        rows, alarmed = list(recordings(count, 6)), 0
        for seed in range(FIRST_SEED, FIRST_SEED + int(seeds)):
            with TemporaryDirectory() as folder:
                options = {"probes": "tool-noise,lean-context:1", "out": folder, "quiet": True}
                result = flexure.audit(rows, Archivist(lapses=0.2, seed=seed), seed=seed, **options)
            alarmed += any(each.verdict == "fragile" for each in result.details.conditions)
        print(f"{count} episodes of 6 steps: a false alarm in {alarmed} of {seeds}", flush=True)


def size(episodes, steps):
    """Simulated: the time and memory to read a file of episodes and audit every step."""
    with TemporaryDirectory() as folder:
        path = Path(folder, "episodes.jsonl")
        with path.open("w") as file:
            for each in recordings(int(episodes), int(steps)):
                print(json.dumps(each), file=file)
        start, out = time.process_time(), Path(folder, "run")
        result = flexure.audit(path, Archivist(), probes="lean-context:2", out=out, quiet=True)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        stored = (out / "replies.sqlite").stat().st_size / 1e6
        print(
            f"{result.details.baseline.tasks:,} steps in {path.stat().st_size / 1e6:.0f} MB, "
            f"{result.details.spend.calls:,} calls: {time.process_time() - start:.0f} s of CPU, "
            f"{peak:.0f} MB of memory, {stored:.0f} MB stored"
        )


def tau(data):
    """Prices each policy on tau-bench's recorded episodes, with no call."""
    path = Path(data, "agents", "tau_airline.json.gz")
    probes = "lean-context,lean-context:2"
    print(flexure.audit(path, "openai/gpt-4o", probes=probes, dry_run=True, quiet=True))


def desk(row, base_url, api_key):
    """The demo's agent, with longer results, serving several customers in one conversation."""
    turns, more = [{"role": "system", "content": shop.SYSTEM}], {"shop": "Fern and Sons"}
    for request in (row["request"], row["next_request"]):
        turns.append({"role": "user", "content": request})
        while turns[-1]["role"] != "assistant":
            body = {"model": "shop", "messages": turns, "tools": shop.TOOLS}
            said = post(base_url, api_key, "/chat/completions", body)["choices"][0]["message"]
            turns.append(said)
            for call in said.get("tool_calls") or ():
                name, arguments = call["function"]["name"], call["function"]["arguments"]
                result = json.dumps(shop.run_tool(name, json.loads(arguments)) | more)
                turns.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    return turns[-1]["content"]


def granite():
    """Real: each episode serves one of the demo's 16 customers, and then the next."""
    demo = DEMOS["agent"]
    asked = list(map(json.loads, demo.tasks.read_text().splitlines()))
    rows = [
        {"request": a["request"], "next_request": b["request"], "answer": a["answer"] + b["answer"]}
        for a, b in zip(asked, [*asked[1:], asked[0]], strict=True)
    ]
    options = {"probes": "lean-context:1,lean-context:fresh", "max_steps": 12, "price": "1,4,0.1"}
    print(flexure.audit(rows, demo.model, agent=desk, out="flexure-runs/lean", **options))


if __name__ == "__main__":
    {each.__name__: each for each in (alarms, size, tau, granite)}[sys.argv[1]](*sys.argv[2:])
