"""What earlier releases stored still opens whole. The fixtures are never made again."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import flexure
from tests.simulator import Simulated, parcel_rows

FIXTURES = Path(__file__).parent / "fixtures"


def restore(name):
    """The store is kept as SQL, which can be read and diffed."""
    folder = Path(shutil.copytree(FIXTURES / name, name))
    with closing(sqlite3.connect(folder / "replies.sqlite")) as database:
        database.executescript((folder / "replies.sql").read_text(encoding="utf-8"))
    return folder


def assert_kept(then, now, where="summary"):
    """Fields may be added, but none may go or change."""
    if isinstance(then, dict):
        for name in then.keys() - {"version"}:
            assert_kept(then[name], now[name], f"{where}.{name}")
    elif isinstance(then, list):
        for index, pair in enumerate(zip(then, now, strict=True)):
            assert_kept(*pair, f"{where}[{index}]")
    else:
        assert now == (pytest.approx(then) if isinstance(then, float) else then), where


def test_a_run_folder_rebuilds_its_summary(cli):
    folder = restore("store-2-summary-1")
    then = json.loads((folder / "summary.json").read_text())
    (folder / "summary.json").unlink()
    assert cli("report", folder).status == 0
    assert_kept(then, json.loads((folder / "summary.json").read_text()))


def test_its_replies_are_not_paid_for_again(workspace):
    model = Simulated()
    options = {"probes": "uppercase,compose", "sizes": "3", "screen": 0}
    flexure.audit(parcel_rows(6), model, out=restore("store-2-summary-1"), **options)
    assert model.calls == 0


def test_a_plan_still_sizes_new_tasks(workspace):
    rows = parcel_rows(400, references=False)[200:]
    for row in rows[1::2]:
        row["question"] = row["question"].replace("neatly wrapped", "under tricky customs rules")
    plan = FIXTURES / "plan-1.json"
    answers = flexure.answer(rows, Simulated(lambda seen: 1), plan=plan, check_share=0)
    assert [each["size"] for each in answers] == [4, 1] * 100


def test_the_exported_names():
    released = "Answers Audit FlexureError Hardened InputError Plan Reply Task Usage "
    for name in (released + "answer audit check_grounding harden plan").split():
        assert getattr(flexure, name).__name__ == name
