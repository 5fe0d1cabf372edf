"""The options of the lab's commands. Each field is also a command-line flag."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self, get_args

from flexure.core import InputError
from flexure.runner import RunOptions
from flexure.runner.options import require_at_least, whole_numbers

Algorithm = Literal["ppo", "rto", "drto-kl", "drto-chi2"]
CacheCondition = Literal["fresh", "dense", "evict", "csattention"]

_PAPER_RHO = {"drto-kl": 0.01, "drto-chi2": 0.1}


@dataclass(frozen=True, kw_only=True)
class LabOptions:
    """Where the model runs, what it is sent, and how it is graded.

    Parameters
    ----------
    out
        The run folder. By default it is under flexure-runs/, named after the tasks and model.
    system
        A system prompt, or @FILE to read it from a file.
    template
        A JSON file with the words around the tasks.
    grader
        Your own grading function, as module:function.
    limit
        Use a seeded sample of this many tasks.
    max_tokens
        The most tokens in a reply, or in one task's scratch work.
    batch_size
        How many replies are written at once. In training, this many make one step.
    seed
        Seeds the choice of tasks, the adapter and the sampling.
    device
        Such as cpu, cuda or cuda:1. By default a CUDA GPU, if there is one.
    dtype
        The type of the frozen weights. By default bfloat16 on a GPU, and float32 otherwise.
    """

    out: Path | None = None
    system: str | None = None
    template: Path | None = None
    grader: str | None = None
    limit: int | None = None
    max_tokens: int = 128
    batch_size: int = 16
    seed: int = 0
    device: str | None = None
    dtype: Literal["float32", "bfloat16"] | None = None

    def __post_init__(self) -> None:
        require_at_least(1, max_tokens=self.max_tokens, batch_size=self.batch_size)

    def for_run(self) -> RunOptions:
        """So that a folder, a template and a system prompt mean what they do in an audit."""
        return RunOptions(out=self.out, system=self.system, template=self.template)


@dataclass(frozen=True, kw_only=True)
class TrainOptions:
    """What is optimised, and on which prompts.

    Parameters
    ----------
    objective
        ppo; rto, which adds token rewards; or DRTO, which weights the worst losses more.
    steps
        Batches to sample and learn from. Raise it to go on with a finished run.
    over
        What DRTO is robust over.
    rho
        The radius of DRTO's ball: by default 0.01 for drto-kl and 0.1 for drto-chi2.
    shortest_span
        The fewest tokens on either side of a cut between spans.
    probes
        Perturbations to train on beside the plain tasks, separated by commas.
    sizes
        Numbers of tasks in one prompt to train on beside single ones, separated by commas.
    held_out
        Questions kept out of training, and asked before and after: by default a fifth, up to 200.
    held_out_probes
        Perturbations for the held-out tasks alone, which training never sees.
    held_out_sizes
        Numbers of tasks in one prompt for the held-out tasks alone.
    learning_rate
        The adapter's.
    critic_learning_rate
        The value head's.
    epochs
        Updates on each batch.
    rank
        LoRA's rank. Its alpha is twice this.
    kl_penalty
        The weight of the penalty for leaving the base model (RTO's beta 2).
    dpo_adapter
        A PEFT adapter that gives the token rewards. Without one, it is trained first.
    dpo_steps
        Batches to sample for that training.
    checkpoint_every
        Steps between checkpoints.
    """

    objective: Algorithm = "drto-kl"
    steps: int = 100
    over: Literal["spans", "responses"] = "spans"
    rho: float | None = None
    shortest_span: int = 16
    probes: str | None = None
    sizes: str | None = None
    held_out: int | None = None
    held_out_probes: str | None = None
    held_out_sizes: str | None = None
    learning_rate: float = 1e-5
    critic_learning_rate: float = 1e-3
    epochs: int = 2
    rank: int = 32
    kl_penalty: float = 0.01
    dpo_adapter: Path | None = None
    dpo_steps: int = 20
    checkpoint_every: int = 10

    def __post_init__(self) -> None:
        require_at_least(1, steps=self.steps, epochs=self.epochs, rank=self.rank)
        require_at_least(1, dpo_steps=self.dpo_steps, checkpoint_every=self.checkpoint_every)
        require_at_least(1, shortest_span=self.shortest_span)
        require_at_least(0, rho=self.rho, held_out=self.held_out, kl_penalty=self.kl_penalty)
        require_at_least(
            0, learning_rate=self.learning_rate, critic_learning_rate=self.critic_learning_rate
        )
        self.size_list()
        if self.held_out_sizes is not None:
            whole_numbers("held-out-sizes", self.held_out_sizes)
        if self.rho is not None and not self.is_robust:
            raise InputError(f"--rho goes with drto-kl or drto-chi2, not with {self.objective}")
        if self.dpo_adapter and self.objective == "ppo":
            raise InputError("ppo has no token rewards: leave out --dpo-adapter, or choose rto")

    @property
    def is_robust(self) -> bool:
        return self.objective in _PAPER_RHO

    @property
    def radius(self) -> float:
        return _PAPER_RHO.get(self.objective, 0.0) if self.rho is None else self.rho

    def size_list(self) -> list[int]:
        return [] if self.sizes is None else whole_numbers("sizes", self.sizes)

    def for_held_out(self) -> Self:
        """With the conditions of training, and those that it never sees."""
        probes = ",".join(filter(None, (self.probes, self.held_out_probes)))
        sizes = ",".join(filter(None, (self.sizes, self.held_out_sizes)))
        return replace(self, probes=probes or None, sizes=sizes or None)


@dataclass(frozen=True, kw_only=True)
class IndexOptions:
    """CSAttention's lookup tables.

    Parameters
    ----------
    subspaces
        Equal parts of a head's dimensions.
    centroids
        Clusters of queries in each subspace.
    list_share
        The length of a centroid's list, as a share of the keys at prefill.
    window
        Recent keys that are always attended to, on top of those looked up.
    """

    subspaces: int = 8
    centroids: int = 32
    list_share: float = 0.2
    window: int = 32

    def __post_init__(self) -> None:
        require_at_least(1, subspaces=self.subspaces, centroids=self.centroids, window=self.window)
        if not 0 < self.list_share <= 1:
            raise InputError(f"--list-share must be above 0 and at most 1, not {self.list_share}")


@dataclass(frozen=True, kw_only=True)
class AttentionOptions:
    """Which experiments to run.

    Parameters
    ----------
    conditions
        Any of fresh, dense, evict and csattention, separated by commas; or none.
    size
        How many tasks follow one another in a context.
    samples
        How many times each task is asked in a context, at a new position each time.
    equal_scratch
        Hold each task's scratch work, in every condition, at the length that it has when fresh.
    cue
        The words that end the scratch work and ask for the answer.
    sparsity
        The shares of keys that CSAttention skips, separated by commas. Accuracy uses the highest.
    lengths
        Context lengths, in tokens, at which to set CSAttention beside dense attention; or none.
    decode_steps
        Tokens to decode at each of those lengths.
    """

    conditions: str = "fresh,dense,evict,csattention"
    size: int = 4
    samples: int = 1
    equal_scratch: bool = False
    cue: str = "The answer is"
    sparsity: str = "0.8,0.95"
    lengths: str = "512,2048"
    decode_steps: int = 32

    def __post_init__(self) -> None:
        require_at_least(2, size=self.size, decode_steps=self.decode_steps)
        require_at_least(1, samples=self.samples)
        self.sparsity_list()
        lengths = self.length_list()
        if not self.condition_list() and not lengths:
            raise InputError("--conditions and --lengths are both none, which leaves nothing to do")
        if self.equal_scratch and "fresh" not in self.condition_list():
            raise InputError("--equal-scratch needs fresh among the --conditions")
        if lengths and lengths[0] <= self.decode_steps:
            raise InputError("each of --lengths must be above --decode-steps, which it includes")

    def condition_list(self) -> list[CacheCondition]:
        given = {name.strip().lower() for name in self.conditions.split(",")}
        known: tuple[CacheCondition, ...] = get_args(CacheCondition)
        if given != {"none"} and not given <= set(known):
            listed = ", ".join(known)
            raise InputError(f"--conditions is {self.conditions!r}: choose from {listed}, or none")
        return [name for name in known if name in given]

    def length_list(self) -> list[int]:
        return [] if self.lengths.lower() == "none" else whole_numbers("lengths", self.lengths)

    def sparsity_list(self) -> list[float]:
        try:
            shares = sorted({float(part) for part in self.sparsity.split(",")})
        except ValueError:
            shares = [math.nan]
        if not all(0 <= share < 1 for share in shares):
            raise InputError(
                f"--sparsity is {self.sparsity!r}: give shares from 0 to below 1, such as 0.8,0.95"
            )
        return shares
