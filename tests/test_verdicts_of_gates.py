"""A gate says only what it has shown."""

import json
from pathlib import Path
from random import Random
from xml.etree import ElementTree

import pytest

import flexure
from flexure.auditing.gate import judge_gate
from flexure.core import StopRun
from flexure.report.advice import next_step
from tests.released_own import REVIEWS, Reviewer, rows
from tests.simulator import Simulated, parcel_rows

pytestmark = pytest.mark.usefixtures("workspace")


def audit(tasks, model, out="next", **options):
    return flexure.audit(tasks, model, out=out, **{"probes": "typos"} | REVIEWS | options)


def gated(count, wrong_on, references=True, **options):
    audit(rows(count, references), Reviewer(), "last")
    return audit(rows(count, references), Reviewer("next", wrong_on), against="last", **options)


@pytest.mark.parametrize(("count", "wrong"), [(30, 5), (100, 8), (12, 5)])
def test_a_fall_well_beyond_the_limit_fails(count, wrong):
    assert gated(count, range(wrong), max_regression=3).exit_status == 3


@pytest.mark.parametrize(("strict", "status"), [(False, 0), (True, 3)])
def test_a_fall_within_the_noise_is_undecided_and_never_passed(strict, status):
    result = gated(30, range(2), max_regression=3, strict=strict, markdown=Path("summary.md"))
    assert (result.passed, result.exit_status) == (False, status)
    for said in (repr(result), Path("summary.md").read_text()):
        assert "passed" not in said.lower()
        assert strict or "undecided" in said.lower()
        assert "would settle it" in " ".join(said.split())


def test_a_fall_within_the_limit_passes():
    assert gated(100, range(2), max_regression=3).passed


@pytest.mark.slow
def test_more_samples_settle_what_one_pass_cannot():
    def run(chance, seed, **options):
        model = Simulated(lambda seen: chance, seed=seed)
        return flexure.audit(parcel_rows(40), model, probes="uppercase", quiet=True, **options)

    verdicts = {}
    for seed in range(12):
        last = run(0.9, seed, out=f"last{seed}")
        result = run(0.78, seed + 100, out=f"next{seed}", against=last, max_regression=3)
        if result.details.spend.calls > 80:
            verdicts[seed] = result.details.gate.verdict
    assert "failed" in verdicts.values()


def test_a_model_that_repeats_itself_is_asked_only_once_more():
    audit(rows(30), Reviewer(), "last")
    audit(rows(30), model := Reviewer("next", range(2)), against="last", max_regression=3)
    assert len(model.asked) == 2 * 60


@pytest.mark.parametrize(("wrong_on", "status"), [(range(100), 3), (range(20), 3), (range(0), 0)])
def test_without_references_the_two_runs_answers_are_compared(wrong_on, status):
    result = gated(100, wrong_on, references=False, max_regression=3)
    assert (result.exit_status, result.passed) == (status, not status)
    assert len(result.details.regression.newly_failing) >= len(wrong_on)


@pytest.mark.slow
def test_without_references_a_models_own_noise_is_no_regression():
    def run(seed, **options):
        model, tasks = Simulated(lambda seen: 0.8, seed=seed), parcel_rows(60, references=False)
        return flexure.audit(tasks, model, probes="uppercase", quiet=True, **options)

    results = [run(n + 50, out=f"b{n}", against=run(n, out=f"a{n}")) for n in range(10)]
    assert sum(each.exit_status == 3 for each in results) <= 1


@pytest.mark.parametrize(("wrong_on", "status"), [(range(15), 3), (range(0), 0)])
def test_report_exits_as_the_audit_did(cli, wrong_on, status):
    assert gated(30, wrong_on).exit_status == status
    assert cli("report", "next").status == status
    assert cli("report", "next", "--junit", "junit.xml").status == status
    assert bool(ElementTree.parse("junit.xml").findall(".//failure")) == bool(status)


def test_report_exits_1_on_an_unfinished_audit(cli):
    with pytest.raises(flexure.FlexureError):
        audit(rows(30), Reviewer(), max_calls=40, min_accuracy=50)
    assert cli("report", "next").status == 1


@pytest.mark.parametrize("seed", range(3))
def test_a_comparison_gives_one_interval_for_one_difference(seed):
    def run(name, chance):
        model = Simulated(lambda seen: chance, seed=Random(f"{seed}{name}").randrange(999))
        options = {"probes": "uppercase,compose", "sizes": "4", "screen": 0, "quiet": True}
        return flexure.audit(parcel_rows(24), model, out=name, **options)

    found = flexure.compare(run("last", 0.9), run("next", 0.75), max_regression=3, out="both")
    summary = json.loads(found.path.read_text())
    (pair,), (duel,) = summary["pairs"], summary["ranking"]["duels"]
    gate = pair["regression"]
    by_gate = {each["name"]: each["interval"] for each in (gate["baseline"], *gate["conditions"])}
    assert {each["name"]: each["level"]["interval"] for each in pair["conditions"]} == by_gate
    assert duel["interval"] == pytest.approx(gate["pooled"]["interval"])


@pytest.mark.parametrize("count", [5, 30])
def test_a_perfect_scores_interval_ends_at_what_is_possible(count):
    result = flexure.audit(parcel_rows(count), Simulated(lambda seen: 1), quiet=True)
    low, high = result.details.pooled.score_interval
    assert 0 <= low < high == 1


def test_an_audit_with_a_fragile_condition_still_gates_the_next():
    last = audit(rows(60), Reviewer(), "last", probes="uppercase")
    assert not last
    assert audit(rows(60), Reviewer("next", range(30)), against=last).exit_status == 3


def test_an_empty_name_to_gate_against_is_refused():
    with pytest.raises(flexure.InputError, match="holds no audit"):
        audit(rows(10), Reviewer("next", range(10)), against="")


class Revoked(Simulated):
    is_revoked = False

    async def __call__(self, prompt):
        if self.is_revoked:
            raise StopRun("access was refused")
        return await super().__call__(prompt)


@pytest.mark.parametrize("others", [0, 1])
def test_a_run_with_no_result_leaves_no_earlier_pass_for_ci(others):
    model = Revoked(lambda seen: 1, name="new")
    models = [Simulated(lambda seen: 1, name="old"), model] if others else model
    files = {"junit": "junit.xml", "markdown": "summary.md"}
    options = {"probes": "uppercase", "min_accuracy": 50, "out": "run"} | files
    flexure.audit(parcel_rows(10), models, **options)
    flexure.audit(parcel_rows(10), models, dry_run=True, **options)
    assert "Gate passed" in Path("summary.md").read_text()
    model.is_revoked = True
    with pytest.raises(flexure.FlexureError):
        flexure.audit(parcel_rows(10), models, **options)
    assert "passed" not in Path("summary.md").read_text()
    assert ElementTree.parse("junit.xml").findall(".//failure")


@pytest.mark.parametrize("command", ["report next", "compare last next"])
def test_files_for_ci_replace_neither_a_run_nor_each_other(cli, command):
    gated(10, ())
    for flags in ("--junit next/replies.sqlite", "--junit both --markdown ./both"):
        assert cli(*command.split(), *flags.split()).status == 2
    assert cli(*command.split(), "--markdown", "summary.md").status == 0
    assert cli(*command.replace("next", "gone").split(), "--markdown", "summary.md").status == 2
    assert "no result" in Path("summary.md").read_text()


def test_an_unreadable_task_file_leaves_no_earlier_pass():
    flexure.audit(rows(10), Reviewer(), labels=["positive", "negative"], markdown="summary.md")
    assert "no result" not in Path("summary.md").read_text()
    with pytest.raises(flexure.InputError, match="gone"):
        flexure.audit("gone.csv", Reviewer(), markdown="summary.md")
    assert "no result" in Path("summary.md").read_text()


@pytest.mark.parametrize("corrected", [0, 6])
def test_a_gate_says_when_the_references_have_changed(corrected):
    audit(tasks := rows(20), Reviewer(), "last")
    tasks = [row | {"label": "positive"} for row in tasks[: 2 * corrected]] + tasks[2 * corrected :]
    for result in (
        audit(tasks[::-1], Reviewer(), against="last"),
        flexure.compare("last", "next", max_regression=0),
    ):
        said = [each.reason for each in result.details.gate.warnings if "references" in each.name]
        assert ["on 6 of the shared tasks" in each for each in said] == [True] * bool(corrected)


def test_answers_that_a_release_never_compared_need_no_more_tasks():
    tasks, model = rows(10, references=False), lambda prompt: "positive"
    summary = audit(tasks, model, against=audit(tasks, model, "last")).details
    summary.regression.uncompared = None
    summary.gate = judge_gate(summary)
    assert next_step(summary, Path("next"))[0] == "settle the gate: run the same audit again"


@pytest.mark.parametrize(("first", "verdict"), [(29, "undecided"), (10, "passed")])
def test_runs_that_share_few_of_their_tasks_decide_nothing(first, verdict):
    last = audit(rows(30), Reviewer(), "last")
    result = audit(rows(first + 30)[first:], Reviewer("next"), against=last)
    assert result.details.gate.verdict == verdict
