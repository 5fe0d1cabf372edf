"""CSAttention (arXiv:2604.08584): look up the keys that a query is likely to attend to.

Prefill is dense. Its queries are clustered in each subspace of a head, and each centroid lists
the keys that score highest against it. A decoded query adds up the lists of its nearest
centroids, and attends only to the top keys and a recent window.

This follows a description of the method, not the authors' code, and departs from it thus:

- The default settings are our own, and k-means sees a sample of the queries.
- A listed score counts from its list's lowest. Partial products are often negative, and would
  otherwise rank a listed key below one that no list holds.
- It is plain torch with no kernel of its own, so its speed says little about the paper's.

Shapes are in rows (b), heads (h), subspaces (m), centroids (c), tokens (n) and dimensions (d).
"""

import math
import time
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize, scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from flexure.lab.options import IndexOptions

QUERIES_CLUSTERED = 1024
ROUNDS = 8


def cosine_k_means(points: Tensor, real: Tensor, count: int) -> Tensor:
    """Unit centroids (b h m c d) of the points (b h m n d) that are `real` (b n)."""
    centroids = []
    for row, kept in zip(points, real, strict=True):
        row = normalize(_spaced(row[:, :, kept], min(QUERIES_CLUSTERED, int(kept.sum()))), dim=-1)
        centres = _spaced(row, count)
        for _ in range(ROUNDS):
            nearest = (row @ centres.mT).argmax(-1, keepdim=True).expand_as(row)
            sums = torch.zeros_like(centres).scatter_add_(2, nearest, row)
            centres = torch.where(sums.any(-1, keepdim=True), normalize(sums, dim=-1), centres)
        centroids.append(centres)
    return torch.stack(centroids)


@dataclass
class Index:
    """One layer's lists (b h m c length), and the lowest score in each."""

    centroids: Tensor
    keys: Tensor
    scores: Tensor
    floor: Tensor

    @classmethod
    def build(cls, centroids: Tensor, keys: Tensor, real: Tensor, share: float) -> "Index":
        length = math.ceil(share * int(real.sum(1).min()))
        scores = _partial_products(centroids, keys)
        best = scores.masked_fill_(~real[:, None, None, None], -math.inf).topk(length, sorted=False)
        return cls(centroids, best.indices.int(), best.values, best.values.amin(-1))

    def add(self, key: Tensor, column: int, real: Tensor) -> None:
        """A new key takes the place of the lowest, in each list where it scores higher."""
        score = _partial_products(self.centroids, key)[..., 0]
        lists = ((score > self.floor) & real[:, None, None, None]).nonzero(as_tuple=True)
        lowest = (*lists, self.scores[lists].argmin(-1))
        self.scores[lowest], self.keys[lowest] = score[lists], column
        self.floor[lists] = self.scores[lists].amin(-1)

    def look_up(self, query: Tensor, columns: int) -> Tensor:
        """A score for every key (b h n), from the nearest centroid's list in each subspace."""
        nearest = (_split(query, self.centroids.shape[2]) @ self.centroids.mT).argmax(-1)
        chosen = nearest[..., None].expand(-1, -1, -1, 1, self.keys.shape[-1])
        scores = self.scores.gather(3, chosen) - self.floor.gather(3, nearest)[..., None]
        keys = self.keys.gather(3, chosen).flatten(2).long()
        totals = scores.new_zeros(*query.shape[:2], columns)
        return totals.scatter_add_(2, keys, scores.flatten(2))


class Attention:
    """Dense attention that keeps its time. One instance serves every layer of one context."""

    seconds = 0.0

    def __call__(
        self, layer: Any, query: Tensor, keys: Tensor, values: Tensor, real: Tensor, **dense: Any
    ) -> Tensor:
        output: Tensor = sdpa_attention_forward(layer, query, keys, values, **dense)[0]
        return output


class CSAttention(Attention):
    def __init__(self, options: IndexOptions, sparsity: float) -> None:
        self.options = options
        self.sparsity = sparsity
        self.indexes: dict[int, Index] = {}
        self._prefilled: dict[int, list[tuple[Tensor, Tensor]]] = {}

    def __call__(
        self, layer: Any, query: Tensor, keys: Tensor, values: Tensor, real: Tensor, **dense: Any
    ) -> Tensor:
        if query.shape[2] > 1 or layer.layer_idx not in self.indexes:
            self._prefill(layer.layer_idx, query, keys, real)
            return super().__call__(layer, query, keys, values, real, **dense)
        index = self.indexes[layer.layer_idx]
        index.add(keys[:, :, -1:], keys.shape[2] - 1, real[:, -1])
        chosen, counts = self.choose(index, query, keys, real)
        output = scaled_dot_product_attention(
            query,
            _gather(keys, chosen),
            _gather(values, chosen),
            attn_mask=counts[:, :, None],
            scale=dense.get("scaling"),
        )
        return output.transpose(1, 2)

    def choose(
        self, index: Index, query: Tensor, keys: Tensor, real: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The columns to attend to (b h k), and which of them count, since rows differ in k."""
        lengths = real.sum(1, keepdim=True)
        recent = lengths - real.cumsum(1) < self.options.window
        scores = index.look_up(query, keys.shape[2])
        scores = scores.masked_fill_(recent[:, None], math.inf).masked_fill_(~real[:, None], -1)
        budget = (lengths * (1 - self.sparsity)).ceil().long() + self.options.window
        budget = budget.minimum(lengths)
        chosen = scores.topk(int(budget.max())).indices
        return chosen, (torch.arange(chosen.shape[2], device=real.device) < budget)[:, None]

    def _prefill(self, layer: int, query: Tensor, keys: Tensor, real: Tensor) -> None:
        """Builds the lists anew, from the queries of every prefill so far."""
        earlier = self._prefilled.setdefault(layer, [])
        earlier.append((query, real[:, -query.shape[2] :]))
        queries = _split(torch.cat([each for each, _ in earlier], dim=2), self.options.subspaces)
        asked = torch.cat([each for _, each in earlier], dim=1)
        centroids = cosine_k_means(queries, asked, self.options.centroids)
        self.indexes[layer] = Index.build(centroids, keys, real, self.options.list_share)


def install(model: Any) -> None:
    """Lets a forward pass bring its own `Attention`. One that brings none is dense."""
    AttentionInterface.register("flexure", _attend)
    AttentionMaskInterface.register("flexure", sdpa_mask)
    model.set_attn_implementation("flexure")


def clock(device: torch.device) -> float:
    """On a CPU this is processor time, which other programs disturb less than they do a wall's."""
    if device.type == "cpu":
        return time.process_time()
    torch.accelerator.synchronize(device)
    return time.perf_counter()


def _attend(
    layer: Any,
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    attention_mask: Tensor | None,
    flexure_attention: Attention | None = None,
    flexure_mask: Tensor | None = None,
    **dense: Any,
) -> tuple[Tensor, None]:
    dense["attention_mask"] = attention_mask
    if flexure_attention is None or flexure_mask is None:
        return sdpa_attention_forward(layer, query, keys, values, **dense)
    started = clock(query.device)
    output = flexure_attention(layer, query, keys, values, flexure_mask, **dense)
    flexure_attention.seconds += clock(query.device) - started
    return output, None


def _split(vectors: Tensor, subspaces: int) -> Tensor:
    """From (b h n d) to (b h m n d)."""
    return vectors.float().reshape(*vectors.shape[:3], subspaces, -1).transpose(2, 3)


def _spaced(points: Tensor, count: int) -> Tensor:
    return points[:, :, torch.linspace(0, points.shape[2] - 1, count).round().long()]


def _partial_products(centroids: Tensor, keys: Tensor) -> Tensor:
    """(b h m c n). Several query heads may share one head of keys."""
    parts = _split(keys, centroids.shape[2])
    return centroids @ parts.repeat_interleave(centroids.shape[1] // keys.shape[1], dim=1).mT


def _gather(cached: Tensor, chosen: Tensor) -> Tensor:
    """Each query head's chosen keys or values (b h k d), from the head that it shares."""
    rows, shared, columns, _ = cached.shape
    starts = torch.arange(rows * shared, device=cached.device)[:, None] * columns
    places = (chosen.reshape(rows * shared, -1) + starts).flatten()
    return cached.flatten(0, 2).index_select(0, places).view(*chosen.shape, -1)
