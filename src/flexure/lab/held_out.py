"""Greedy answers to the tasks that training never saw, without the adapter and with it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from flexure.core import Notify, Prompt
from flexure.core.files import write_text
from flexure.lab import estimates
from flexure.lab.curriculum import Curriculum
from flexure.lab.estimates import Answered
from flexure.lab.options import LabOptions
from flexure.lab.rollouts import Sampler

ANSWERS = "held-out-answers.jsonl"
# With no gradients to keep, more rows fit at once.
WIDER = 4


def judge(
    model: Any, sample: Sampler, unseen: Curriculum, lab: LabOptions, folder: Path, notify: Notify
) -> list[dict[str, Any]]:
    """The paired change under each condition. Every answer is written to `ANSWERS`."""
    results, lines = [], []

    def answer(prompts: Sequence[Prompt], side: str) -> list[Answered]:
        rows = WIDER * lab.batch_size
        batches = (prompts[at : at + rows] for at in range(0, len(prompts), rows))
        answers = []
        for number, rollout in enumerate(each for part in batches for each in sample(model, part)):
            prompt, text = rollout.prompt, sample.chat.decode(rollout.response)
            for slot, (task, grade) in enumerate(zip(prompt.slots, rollout.grades, strict=True)):
                if slot not in prompt.unscored:
                    answers.append(Answered(task, number, slot + 1, grade.status))
                    where = {"condition": prompt.condition, "model": side, "prompt": number}
                    lines.append(where | {"id": task.id, "status": grade.status, "reply": text})
        return answers

    for condition in unseen.conditions:
        notify(f"Asking the held-out tasks: {condition}")
        prompts = unseen.every(condition, lab.seed)
        with model.disable_adapter():
            before = answer(prompts, "before")
        after = answer(prompts, "after")
        results.append(
            {
                "name": condition,
                "before": estimates.accuracy(before),
                "after": estimates.accuracy(after),
                **estimates.accuracy_change(before, after),
            }
        )
    write_text(folder / ANSWERS, "".join(json.dumps(line) + "\n" for line in lines))
    return results
