"""How long a training run will take, from a few seconds of the model's own work."""

import time
from collections.abc import Callable
from random import Random
from statistics import fmean
from typing import Any

import torch

from flexure.lab.context import Context
from flexure.lab.curriculum import Curriculum
from flexure.lab.held_out import WIDER
from flexure.lab.options import LabOptions, TrainOptions
from flexure.lab.rollouts import Sampler

TOKENS_TIMED = 256
# An update reads each token forwards, then backwards. Adapters add a share to every pass.
UPDATE, WITH_ADAPTER = 2.3, 1.3


@torch.no_grad()
def time_forecast(
    model: Any,
    sample: Sampler,
    curriculum: Curriculum,
    unseen: Curriculum,
    options: TrainOptions,
    lab: LabOptions,
    *,
    steps: int,
    dpo_steps: int,
) -> str:
    """`steps` and `dpo_steps` are those that remain."""
    rows = lab.batch_size
    context = Context(model, rows)
    width = max(2, TOKENS_TIMED // rows)
    tokens = [[row % 8, *[0] * (width - 1)] for row in range(rows)]
    context.read([[0]] * rows)  # The first pass also pages the weights in.
    a_token = _seconds(lambda: context.read(tokens), model) / (rows * width)
    a_column = _seconds(lambda: context.write(2, ()), model) / 2
    openings = [sample.chat.opening(each.messages) for each in curriculum.draw(rows, Random(0))]
    shared = next(
        (at for at, same in enumerate(zip(*openings, strict=False)) if len(set(same)) > 1), 0
    )
    reading = a_token * (shared + rows * (max(map(len, openings)) - shared))
    sampling = reading + a_column * lab.max_tokens
    scoring = reading + a_token * rows * lab.max_tokens
    frozen = 1 if options.objective == "ppo" else 2
    prompts = sum(len(unseen.every(each, lab.seed)) for each in unseen.conditions)
    asking = fmean([scoring, sampling + scoring / WIDER]) / rows
    parts = {
        "DPO": dpo_steps * (sampling + scoring * (1 + UPDATE) / 2),
        "training": steps * (sampling + scoring * (frozen + UPDATE * options.epochs)),
        "held-out tasks": 2 * prompts * asking,
    }
    listed = ", ".join(f"{name} {duration(WITH_ADAPTER * s)}" for name, s in parts.items() if s)
    return (
        f"About {duration(WITH_ADAPTER * sum(parts.values()))} if replies run to --max-tokens "
        f"({listed or 'nothing is left to do'}). Fewer --steps or --max-tokens shorten it."
    )


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def _seconds(work: Callable[[], object], model: Any) -> float:
    started = time.monotonic()
    work()
    if model.device.type != "cpu":
        torch.accelerator.synchronize(model.device)
    return time.monotonic() - started
