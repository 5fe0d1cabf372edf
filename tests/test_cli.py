import json
import subprocess
import sys

import pytest

from tests.simulator import parcel_rows, serving, write_rows

NOWHERE = ["-m", "openai/x", "--base-url", "http://127.0.0.1:9/v1", "--dry-run"]


@pytest.fixture
def tasks(workspace):
    return write_rows(workspace / "tasks.jsonl", parcel_rows(8))


def lines(done):
    return [json.loads(line) for line in done.out.splitlines()]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--probes", "typo"], "did you mean typos"),
        (["--probes", "missing_module:f"], "cannot load"),
        (["--sizes", "3,x"], "--sizes"),
        (["--samples", "0"], "--samples"),
        (["--limit", "-1"], "--limit"),
        (["--max-drop", "nan"], "--max-drop"),
        (["--extra-body", "[1]"], "--extra-body"),
        (["--price", "cheap"], "--price"),
        (["--system", "@missing.txt"], "missing.txt"),
        (["--kind", "essay"], "essay"),
        (["--unheard-of"], "--unheard-of"),
    ],
)
def test_bad_usage_names_its_cause(cli, tasks, flags, cause):
    done = cli("audit", tasks, *NOWHERE, *flags)
    assert (done.status, done.out) == (2, "")
    assert cause in done.err


def test_tasks_prints_lines_and_keeps_ids_when_perturbing(cli, tasks):
    plain, loud = lines(cli("tasks", tasks)), lines(cli("tasks", tasks, "--perturb", "uppercase"))
    assert plain[0] == parcel_rows(1)[0] | {"kind": "number", "choices": None}
    assert loud == [line | {"question": line["question"].upper()} for line in plain]
    assert len(lines(cli("tasks", tasks, "--limit", "3"))) == 3


def test_grade_reads_single_and_composed_replies(cli, workspace):
    five, yes = {"kind": "number", "answer": 5}, {"kind": "yesno", "answer": "yes"}
    recorded = [
        five | {"response": "<think>4?</think>It is 5."},
        five | {"response": "5", "finish_reason": "length"},
        {"tasks": [five, five, yes], "response": "1. 6\n3. Yes"},
    ]
    done = cli("grade", write_rows(workspace / "replies.jsonl", recorded))
    assert [[tuple(each.values()) for each in line["outcomes"]] for line in lines(done)] == [
        [("5", "correct")],
        [(None, "truncated")],
        [("6", "wrong"), (None, "no_answer"), ("yes", "correct")],
    ]


def test_grade_takes_a_users_function_and_names_a_broken_line(cli, workspace):
    (workspace / "rules.py").write_text("def is_short(task, answer): return len(answer) < 4")
    file = write_rows(workspace / "replies.jsonl", [{"response": "cat"}, {"response": "horse"}])
    done = cli("grade", file, "--grader", "rules:is_short")
    assert [line["outcomes"][0]["status"] for line in lines(done)] == ["correct", "wrong"]
    file.write_text('{"response": "cat"}\n{"resp')
    done = cli("grade", file)
    assert (done.status, done.out) == (2, "")
    assert "replies.jsonl, line 2" in done.err


def test_report_needs_a_run_folder(cli, workspace):
    assert cli("report", "nowhere").status == 2
    assert not (workspace / "nowhere").exists()


def test_the_overview_loads_nothing_heavy():
    code = "import sys, flexure.cli; flexure.cli.main(['--help']); print(*sys.modules)"
    printed = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "audit" in printed
    assert not {"aiohttp", "numpy", "cyclopts", "jinja2", "rich"} & set(printed)


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("tasks.csv", "audit --junit tasks.csv"),
        ("tasks.csv", "audit --markdown tasks.csv"),
        ("outcomes.csv", "audit --out ."),
        ("answers.jsonl", "answer --out ."),
        ("tasks.csv", "answer --export tasks.csv"),
    ],
)
def test_no_output_takes_the_place_of_the_tasks(cli, workspace, name, command):
    (workspace / name).write_text(tasks := '{"question": "What is 2 + 2?"}\n')
    with serving() as server:
        done = cli(*command.split(), name, "-m", "openai/x", "--base-url", server.url)
    assert (done.status, "overwrite the tasks" in " ".join(done.err.split())) == (2, True)
    assert ((workspace / name).read_text(), server.bodies) == (tasks, [])
