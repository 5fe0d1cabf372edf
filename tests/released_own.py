"""The runs in `fixtures/67a27e5`, which that release made on a simulated model.

They are never made again: `python -m tests.released_own` only shows how they came to be.
"""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import flexure
from flexure.core import Reply, Usage
from flexure.models import Model
from tests.released import _pack

FOLDER = Path(__file__).parent / "fixtures" / "67a27e5"
REVIEWS = {
    "system": "You sort the reviews of a lamp shop into positive and negative, with care. " * 8,
    "prompt": "Review: {{text}}",
    "labels": ["positive", "negative"],
    "quiet": True,
}
CAREFUL = "Capitals change nothing."


def rows(count, references=True):
    kinds = (("still shines", "positive"), ("broke", "negative"))
    return [
        {"id": f"r{n}", "text": f"The lamp that I bought {kinds[n % 2][0]} after {n + 2} days."}
        | ({"label": kinds[n % 2][1]} if references else {})
        for n in range(count)
    ]


@dataclass
class Reviewer(Model):
    """Misses a complaint in capitals unless it is warned, and every review in `wrong_on`."""

    name: str = "reviewer"
    wrong_on: range = range(0)
    endpoint = "simulated"

    def __post_init__(self):
        self.asked = []

    def label(self, task, is_warned):
        text = task.question.lower() if is_warned else task.question
        is_negative = ("broke" in text) != (int(task.id[1:]) in self.wrong_on)
        return "negative" if is_negative else "positive"

    async def __call__(self, prompt):
        self.asked.append([task.id for task in prompt.slots])
        sent = "".join(turn.content for turn in prompt.messages)
        labels = [self.label(task, CAREFUL in sent) for task in prompt.slots]
        text = json.dumps(dict(enumerate(labels, 1))) if len(labels) > 1 else labels[0]
        usage = Usage(input=len(sent) // 4, output=len(text) // 4)
        return Reply(text=text, usage=usage, model=self.name)


class Paraphraser(Reviewer):
    """Rewords every review but the first, and knows the answer to each check of meaning."""

    async def __call__(self, prompt):
        if prompt.condition == "paraphrase:rewrite":
            text = prompt.messages[-1].content.partition("\n\n")[2]
            return Reply(text=text if " 2 days" in text else text.replace("bought", "purchased"))
        if prompt.phase == "check":
            return Reply(text=f"ANSWERS:\n1. {prompt.slots[0].answers[0]}")
        return await super().__call__(prompt)


def paraphrased_audit(model, out, **options):
    return flexure.audit(rows(6), model, probes="paraphrase", out=out, **options, **REVIEWS)


def explained_audit(model, out):
    audit = flexure.audit(rows(30), model, probes="uppercase,distractor", out=out, **REVIEWS)
    return audit, flexure.explain(audit, model, quiet=True)


def gated_audit(model, out, against, **options):
    gate = {"against": against, "max_regression": 3, "min_accuracy": 50} | options
    return flexure.audit(rows(30), model, probes="uppercase,distractor", out=out, **gate, **REVIEWS)


def harden(model, out):
    Path("advice.txt").write_text(f"{REVIEWS['system']}{CAREFUL}")
    own = {"candidates": "advice.txt", "only_own": True, "probes": "uppercase"}
    return flexure.harden(rows(60), model, out=out, **own, **REVIEWS)


def plan(model, out):
    return flexure.plan(rows(80, False), model, sizes="4", max_drop=8, out=out, **REVIEWS)


def ray_job(model, out):
    """Needs a running Ray, which `tests/ray_job.py` starts."""
    import ray

    import flexure.ray

    dataset = ray.data.from_items(rows(40, references=False))
    options = {name: value for name, value in REVIEWS.items() if name != "quiet"}
    return flexure.ray.answer(dataset, model, size=5, workers=1, out=out, **options).take_all()


def finished_job(model, out):
    return flexure.answer(rows(300, False), model, sizes="4", max_drop=8, out=out, **REVIEWS)


def half_job(model, out, **options):
    job = {"sizes": "4", "max_drop": 8, "concurrency": 1} | options
    return flexure.answer(rows(300, False), model, out=out, **job, **REVIEWS)


if __name__ == "__main__":
    explained_audit(Reviewer(), Path("explained_audit"))
    gated_audit(Reviewer("next", range(12)), Path("gated_audit"), Path("explained_audit"))
    paraphrased_audit(Paraphraser(), Path("paraphrased_audit"))
    for make in (harden, plan, finished_job):
        make(Reviewer(), Path(make.__name__))
    with suppress(flexure.FlexureError):
        half_job(Reviewer(), Path("half_job"), max_calls=50)
    Path("advice.txt").unlink()
    for each in filter(Path.is_dir, Path().iterdir()):
        _pack(each)
