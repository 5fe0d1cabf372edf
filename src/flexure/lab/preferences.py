"""Trains the DPO adapter that gives RTO its token rewards.

The papers learn it from a dataset of preferences. Here a pair is two of the frozen model's own
replies to one prompt, of which the graders rank one higher, and each pair is used once.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from random import Random
from typing import Any

import torch

from flexure.core import InputError, Notify
from flexure.lab.curriculum import Curriculum
from flexure.lab.objectives import dpo_loss
from flexure.lab.options import LabOptions, TrainOptions
from flexure.lab.policy import descend, save_adapter, trainable, with_adapter
from flexure.lab.rollouts import Rollout, Sampler, score

REPLIES_TO_A_PROMPT = 4


def preference_pairs(rollouts: Sequence[Rollout]) -> Iterator[tuple[Rollout, Rollout]]:
    """The best and the worst reply to each prompt, where they differ in reward."""
    graded = (each for each in rollouts if each.is_graded)
    for _, replies in groupby(graded, key=lambda each: each.prompt):
        ranked = sorted(replies, key=lambda each: each.reward)
        if ranked[-1].reward > ranked[0].reward:
            yield ranked[-1], ranked[0]


def train_dpo(
    base: Any,
    sample: Sampler,
    curriculum: Curriculum,
    options: TrainOptions,
    lab: LabOptions,
    folder: Path,
    notify: Notify,
) -> Any:
    """Saves the adapter in `folder`, and returns the base model without it."""
    model = with_adapter(base, options.rank, lab.seed)
    optimiser = torch.optim.Adam(trainable(model).values(), lr=options.learning_rate)
    seen = 0
    for step in range(1, options.dpo_steps + 1):
        rng = Random(f"{lab.seed}/dpo/{step}")
        prompts = curriculum.draw(max(1, lab.batch_size // REPLIES_TO_A_PROMPT), rng)
        repeated = [prompt for prompt in prompts for _ in range(REPLIES_TO_A_PROMPT)]
        with model.disable_adapter(), torch.no_grad():
            pairs = list(preference_pairs(sample(model, repeated, rng)))
            if not pairs:
                notify(f"DPO step {step} of {options.dpo_steps}: no pair")
                continue
            both = [rollout for pair in pairs for rollout in pair]
            reference = score(model, both).log_probabilities
        margins = (score(model, both).log_probabilities - reference).sum(1)
        loss = dpo_loss(chosen=margins[0::2], rejected=margins[1::2])
        descend(optimiser, loss)
        seen += len(pairs)
        notify(
            f"DPO step {step} of {options.dpo_steps}: loss {loss.item():.3f}, {seen} pairs so far"
        )
    if not seen:
        raise InputError(
            "no prompt drew both a better and a worse reply, so DPO has nothing to learn from: "
            "raise --dpo-steps or --max-tokens, put examples in a --template, or give --dpo-adapter"
        )
    save_adapter(model, folder)
    return model.unload()
