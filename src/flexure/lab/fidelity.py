"""How closely CSAttention follows dense attention over a long context, and at what cost.

Both read the same text, so one's choice of token never leads the other astray. They take each
step back to back, so that a busy machine slows both.
"""

from collections.abc import Iterator, Sequence
from copy import copy, deepcopy
from itertools import cycle
from statistics import fmean, median
from typing import Any

import torch
from scipy.stats import binom
from torch import Tensor

from flexure.core import Task
from flexure.lab.context import Context
from flexure.lab.csattention import Attention, CSAttention, Index, clock
from flexure.lab.sequences import Solver
from flexure.stats import Score, mean_score


class Recorded(CSAttention):
    """Keeps each layer's choice, so that recall can be worked out after the clock has stopped."""

    choices: list[tuple[Tensor, Tensor, Tensor]]

    def choose(
        self, index: Index, query: Tensor, keys: Tensor, real: Tensor
    ) -> tuple[Tensor, Tensor]:
        chosen, counts = super().choose(index, query, keys, real)
        self.choices.append((query, keys, chosen))
        return chosen, counts


def recall(query: Tensor, keys: Tensor, chosen: Tensor) -> float:
    """The share of the true top k keys among the k that were chosen, averaged over heads."""
    grouped = query.reshape(*keys.shape[:2], -1, query.shape[-1])
    products = (grouped.float() @ keys.float().mT).flatten(1, 2)
    least = products.topk(chosen.shape[-1], sorted=False).values.amin(-1, keepdim=True)
    return (products.gather(-1, chosen) >= least).float().mean().item()


def transcript(solver: Solver, tasks: Sequence[Task], length: int) -> tuple[list[int], bool]:
    """A conversation of the tasks and their references, and whether any had to be repeated."""
    tokens: list[int] = []
    for count, task in enumerate(cycle(tasks), 1):
        messages = solver.template.render([task])
        tokens += solver.chat.next_turn(messages[-1]) if tokens else solver.chat.opening(messages)
        tokens += solver.chat.encode(f"{solver.cue} {next(iter(task.answers), 'unknown')}.")
        if len(tokens) >= length:
            return tokens[:length], count > len(tasks)
    return tokens, False


@torch.no_grad()
def compare(
    solver: Solver, tokens: Sequence[int], steps: int, sparsities: Sequence[float]
) -> Iterator[dict[str, Any]]:
    """Prefills all but the last `steps` tokens once, then decodes those at each sparsity."""
    indexed = Recorded(solver.index, 0.0)
    prefilled = Context(solver.model, 1, indexed)
    prefilled.read([tokens[:-steps]])
    for sparsity in sparsities:
        attention = Recorded(solver.index, sparsity)
        attention.indexes = deepcopy(indexed.indexes)
        dense, sparse = _fork(prefilled, Attention()), _fork(prefilled, attention)
        recalls, agreements, read, step_times, attention_times = [], [], [], [], []
        for token in tokens[-steps:]:
            attention.choices = []
            (dense_step, dense_part), (step, part) = _step(dense, token), _step(sparse, token)
            step_times.append(step / dense_step)
            attention_times.append(part / dense_part)
            agreements.append(float(dense.logits.argmax() == sparse.logits.argmax()))
            recalls.append(fmean(recall(*choice) for choice in attention.choices))
            read.append(attention.choices[0][2].shape[-1] / sparse.columns)
        yield {
            "length": len(tokens),
            "sparsity": sparsity,
            "steps": steps,
            "keys_read": fmean(read),
            "recall": _mean(recalls),
            "agreement": _mean(agreements),
            "step_time": median_estimate(step_times),
            "attention_time": median_estimate(attention_times),
        }


def median_estimate(values: Sequence[float]) -> dict[str, Any]:
    """With the sign test's 95% interval, which takes at least six values."""
    ordered, rank = sorted(values), int(binom.ppf(0.025, len(values), 0.5))
    interval = [ordered[rank - 1], ordered[-rank]] if rank else None
    return {"value": median(values), "interval": interval}


def _mean(values: Sequence[float]) -> dict[str, Any]:
    mean = mean_score([Score(step, step, value) for step, value in enumerate(values)])
    return {"value": mean.value, "interval": list(mean.interval())}


def _fork(context: Context, attention: Attention) -> Context:
    forked = copy(context)
    forked.cache, forked.attention = deepcopy(context.cache), attention
    return forked


def _step(context: Context, token: int) -> tuple[float, float]:
    """Seconds for one decoding step, and for the attention within it."""
    assert context.attention
    context.attention.seconds, started = 0.0, clock(context.mask.device)
    context.read([[token]])
    # Some systems count processor time too coarsely to see a small model's step.
    return max(clock(context.mask.device) - started, 1e-9), max(context.attention.seconds, 1e-9)
