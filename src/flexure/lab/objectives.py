"""The mathematics of PPO, RTO (arXiv:2404.18922) and DRTO (arXiv:2604.08577), as pure functions.

Values for each token have the shape (responses, tokens). A response comes first in its row, and
`mask` is false on the padding after it.
"""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor


def dpo_loss(chosen: Tensor, rejected: Tensor, beta: float = 0.1) -> Tensor:
    """Takes each response's log-probability under the policy less that under the reference."""
    return -torch.nn.functional.logsigmoid(beta * (chosen - rejected)).mean()


def token_rewards(
    outcome: Tensor,
    policy: Tensor,
    reference: Tensor,
    dpo: Tensor | None,
    mask: Tensor,
    *,
    dpo_weight: float = 0.05,
    clip: float = 0.05,
    kl_penalty: float = 0.01,
) -> Tensor:
    """RTO's reward, from three models' log-probabilities. Without `dpo` it is PPO's."""
    rewards = -kl_penalty * (policy - reference)
    if dpo is not None:
        rewards = rewards + (dpo_weight * (dpo - reference)).clamp(-clip, clip)
    is_last = mask.cumsum(1) == mask.sum(1, keepdim=True)
    return (rewards + is_last * outcome[:, None]) * mask


def advantages(
    rewards: Tensor, values: Tensor, mask: Tensor, *, gamma: float = 1.0, lam: float = 0.95
) -> Tensor:
    """Generalised advantage estimation. Adding `values` gives the critic's targets."""
    values = values * mask
    following = torch.nn.functional.pad(values[:, 1:], (0, 1))
    estimates = (rewards + gamma * following - values) * mask
    for token in reversed(range(mask.shape[1] - 1)):
        estimates[:, token] += gamma * lam * estimates[:, token + 1]
    return estimates


def whitened(values: Tensor, mask: Tensor) -> Tensor:
    return (values - values[mask].mean()) / (values[mask].std(correction=0) + 1e-8) * mask


def clipped_losses(policy: Tensor, old: Tensor, advantage: Tensor, clip: float = 0.2) -> Tensor:
    """PPO's loss at each token."""
    ratio = (policy - old).exp()
    return -torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def span_edges(
    probabilities: Sequence[float], *, shortest: int = 16, threshold: float = 0.05, most: int = 8
) -> list[int]:
    """Where one response's spans start and end.

    Cuts after the least probable token below the threshold that leaves `shortest` tokens on each
    side, then does the same with what follows the cut.
    """
    edges, length = [0], len(probabilities)
    while len(edges) < most:
        allowed = range(edges[-1] + shortest - 1, length - shortest)
        least = min(allowed, key=probabilities.__getitem__, default=None)
        if least is None or probabilities[least] >= threshold:
            break
        edges.append(least + 1)
    return [*edges, length]


def span_losses(losses: Tensor, edges: Sequence[Sequence[int]]) -> tuple[Tensor, Tensor]:
    """Each span's mean loss L, and its weight p. Every response weighs the same in all."""
    spans = [(row, *span) for row, own in enumerate(edges) for span in pairwise(own)]
    means = torch.stack([losses[row, start:end].mean() for row, start, end in spans])
    weights = [1 / (len(edges) * (len(edges[row]) - 1)) for row, _, _ in spans]
    return means, means.new_tensor(weights)


def chi_square_objective(losses: Tensor, nominal: Tensor, rho: float) -> Tensor:
    """The highest mean loss under weights q with sum (q - p)^2 / p <= rho.

    It is an upper bound once the worst weights would go negative.
    """
    mean = nominal @ losses
    variance = nominal @ (losses - mean) ** 2
    # The root has no gradient at zero.
    return mean + math.sqrt(rho) * torch.sqrt(variance.clamp(min=1e-24))


def kl_objective(losses: Tensor, nominal: Tensor, rho: float) -> Tensor:
    """The highest mean loss under weights q with KL(q || p) <= rho. q is held constant."""
    return kl_weights(losses.detach(), nominal, rho).to(losses) @ losses


def kl_weights(losses: Tensor, nominal: Tensor, rho: float) -> Tensor:
    """q in proportion to p exp(eta L), where eta minimises (log sum p exp(eta L) + rho) / eta.

    At that minimum KL(q || p) = rho, and the divergence rises with eta, so bisection finds it.
    Where the ball is wide enough, eta runs to its bound and all weight falls on the worst losses.
    """
    losses, nominal = losses.cpu().double(), nominal.cpu().double()
    spread = losses.max() - losses.min()
    if rho == 0 or spread == 0:
        return nominal
    scaled = (losses - losses.max()) / spread
    low, high = -30.0, 30.0  # of log2 eta
    for _ in range(50):
        middle = (low + high) / 2
        weights = torch.softmax(nominal.log() + scaled * 2**middle, dim=0)
        divergence = torch.xlogy(weights, weights / nominal).sum()
        low, high = (middle, high) if divergence < rho else (low, middle)
    return weights
