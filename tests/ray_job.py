"""The job of `test_ray.py`, which starts it with the environment that keeps Ray on loopback."""

import os
import shutil
import signal
from collections import Counter
from pathlib import Path

import pyarrow.parquet
import pytest
import ray
from aiohttp import web

import flexure
import flexure.ray
from flexure.runner.reuse import SAMPLE
from tests import released_own
from tests.simulator import FIRST, ITEM, Simulated, parcel_rows, serving, truth

# The empty row that follows them lies beyond those that are read to detect the columns.
ROWS, BATCH = 2000, 100
SYSTEM = "You are the stock clerk of a stationery warehouse, and never guess. " * 12
REFUSED = [
    ({"temperature": 1}, "temperature was"),
    ({"max_cost": 0}, "one process"),
    ({"out": "s3://bucket/run"}, "mounted"),
]


def clerk_at(url):
    """A model function that tells the endpoint which process calls it."""

    async def clerk(prompt):
        import aiohttp

        body = {"messages": [{"role": "user", "content": prompt}]}
        async with (
            aiohttp.ClientSession(headers={"Process": str(os.getpid())}) as session,
            session.post(f"{url}/chat/completions", json=body) as response,
        ):
            return (await response.json())["choices"][0]["message"]["content"]

    return clerk


def main():
    calls, killed = Counter(), []

    def kill_one_worker(request, text):
        calls[process := int(request.headers["Process"])] += "Q02" in text
        # A batch is 25 prompts of four, so this is halfway through the worker's second.
        if calls[process] == 37 and not killed:
            killed.append(process)
            os.kill(process, signal.SIGKILL)
            return web.Response()
        return None

    with serving(Simulated(lambda seen: 1)) as server:
        model, options = clerk_at(server.url), {"system": SYSTEM, "concurrency": 2}
        plan = flexure.plan(parcel_rows(240, False), model, max_drop=5, sizes="4", **options)
        server.answered.clear()
        server.fault, server.delay = kill_one_worker, 0.02
        rows = [row | {"size": item} for item, row in enumerate(parcel_rows(ROWS, False))]
        rows.append(rows[0] | {"question": "", "size": ROWS})
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), "tasks.parquet")
        # Reading takes the one processor whole, so the workers must reserve none of it.
        dataset = ray.data.read_parquet(str(Path("tasks.parquet").resolve()))
        for wrong, reason in REFUSED:
            with pytest.raises(flexure.InputError, match=reason):
                flexure.ray.answer(dataset, model, plan=plan, **options | wrong)

        def job(**changes):
            usual = {"plan": plan, "batch_size": BATCH, "check_share": 0.05, **options}
            answers = flexure.ray.answer(dataset, model, **usual | changes).take_all()
            return sorted(answers, key=lambda row: row["size"])

        answers, paid = job(), len(server.bodies)
        assert job(batch_size=170, workers=1) == answers
        assert len(server.bodies) == paid + SAMPLE  # The check that the model is the same.

    assert len(list(Path().glob("flexure-runs/ray--*/journals"))) == 1
    assert [{name: row[name] for name in rows[0]} for row in answers] == rows
    assert answers.pop()["model_status"] == "failed"
    assert [row["model_answer"] for row in answers] == [str(truth(n)) for n in range(ROWS)]
    assert {row["model_status"] for row in answers} == {"ungraded"}
    sizes = Counter(row["model_size"] for row in answers)
    assert sizes[4] > 0.8 * ROWS and sizes[1] > 20  # The latter are the running check's.
    together = (text for text in server.answered.elements() if "Q02" in text)
    asked = Counter(item for text in together for item in ITEM.findall(text))
    repeated = asked.total() - len(asked)
    # Only the two calls that were in flight, of four rows each, can be lost.
    assert len(calls) >= 2 and killed and repeated <= 8
    print(f"prompts by process: {dict(calls)}; rows asked twice: {repeated}")


def own_prompt():
    def extract(prompt: flexure.core.Prompt):
        found = [{"item": int(ITEM.search(t.question)[1]), "tags": ["a"]} for t in prompt.slots]
        return dict(enumerate(found, 1)) if found[1:] else found[0]

    schema = {"type": "object", "properties": {"item": {"type": "integer"}, "tags": {}}}
    rows = [{"note": ""}, *({"note": row["question"]} for row in parcel_rows(50))]
    job = {"prompt": "Find the parcel: {{note}}", "schema": schema, "pass_empty": True}
    job |= {"size": 5, "workers": 1, "check_share": 0, "out": "notes"}
    answers = flexure.ray.answer(ray.data.from_items(rows), extract, **job).take_all()
    empty, *answers = sorted(answers, key=lambda row: row["note"])
    assert (empty["status"], empty["item"]) == ("skipped", None)
    assert [(row["item"], row["tags"]) for row in answers] == [
        (10_000 + n, '["a"]') for n in range(50)
    ]
    assert Counter(row["size"] for row in answers)[5] >= 40
    alone = flexure.ray.answer(ray.data.from_items(rows), extract, **job | {"size": 1}).take_all()
    assert max(row["size"] for row in alone) == 1 and Path("notes/journals").is_dir()


def changed_model():
    model = Simulated(lambda seen: 1)

    def job(count):
        rows, before = ray.data.from_items(list(parcel_rows(count, False))), len(server.bodies)
        options = {"base_url": server.url, "size": 4, "check_share": 0, "workers": 1, "out": "m"}
        answers = flexure.ray.answer(rows, "vllm/clerk", kind="number", **options).take_all()
        items = [int(ITEM.search(row["question"])[1]) - FIRST for row in answers]
        right = sum(row["answer"] == str(truth(n)) for row, n in zip(answers, items, strict=True))
        return right, len(server.bodies) - before

    with serving(model) as server:
        assert [job(80), job(80), job(100)] == [(80, 20), (80, 0), (100, SAMPLE + 5)]
        model.answer = lambda seen: truth(seen.item) + 1
        assert (runs := [job(120), job(120)]) == [(0, 2 * SAMPLE + 30), (0, 0)], runs
    assert Path("m/journals").is_dir() and Path("m/journals-2").is_dir()


class Absent(released_own.Reviewer):
    async def __call__(self, prompt):
        raise flexure.core.StopRun("a stored answer was bought again")


def released_journals():
    shutil.copytree(released_own.FOLDER / "ray_job", "released")
    answers = released_own.ray_job(Absent(), "released")
    labels = {row["id"]: row["label"] for row in released_own.rows(40)}
    assert {row["id"]: row["answer"] for row in answers} == labels
    assert max(row["size"] for row in answers) == 5


if __name__ == "__main__":
    assert os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    context = ray.init(num_cpus=1, include_dashboard=False, object_store_memory=100 * 2**20)
    try:
        assert context.address_info["node_ip_address"] in ("127.0.0.1", "::1")
        main()
        own_prompt()
        changed_model()
        released_journals()
    finally:
        ray.shutdown()
