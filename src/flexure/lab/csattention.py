"""CSAttention (arXiv:2604.08584): look up the keys that a query is likely to attend to.

Prefill is dense. Its queries are clustered in each subspace of a head, and each centroid lists
the keys that score highest against it. A decoded query adds up the lists of its nearest
centroids, and attends only to the top keys and a recent window.

This follows a description of the method, not the authors' code, and departs from it thus:

- The default settings are our own, and k-means sees only the latest queries, whose positions
  are nearest to those that will be decoded.
- A listed score counts from its list's lowest. Partial products are often negative, and would
  otherwise rank a listed key below one that no list holds.
- The first token is always read, since models rest much of their attention on it.
- A subspace holds both dimensions of each pair that the position rotates.
- New keys join the lists a window at a time. Until then the window holds them.

Shapes are in rows (b), heads (h), subspaces (m), centroids (c), tokens (n) and dimensions (d).
"""

import math
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, scaled_dot_product_attention
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from flexure.lab.options import IndexOptions

QUERIES_CLUSTERED = 512
ROUNDS = 8


def cosine_k_means(points: Tensor, real: Tensor, count: int) -> Tensor:
    """Unit centroids (b h m c d) of the points (b h m n d) that are `real` (b n)."""
    centroids = []
    for row, kept in zip(points, real, strict=True):
        row = normalize(row[:, :, kept.nonzero()[-QUERIES_CLUSTERED:, 0]], dim=-1)
        centres = _spaced(row, count)
        for _ in range(ROUNDS):
            nearest = (row @ centres.mT).argmax(-1, keepdim=True).expand_as(row)
            sums = torch.zeros_like(centres).scatter_add_(2, nearest, row)
            centres = torch.where(sums.any(-1, keepdim=True), normalize(sums, dim=-1), centres)
        centroids.append(centres)
    return torch.stack(centroids)


@dataclass
class Index:
    """One layer's lists (b h m c length), the lowest score in each, and the columns they cover."""

    centroids: Tensor
    keys: Tensor
    scores: Tensor
    floor: Tensor
    columns: int
    added: int = 0

    @classmethod
    def build(cls, centroids: Tensor, keys: Tensor, real: Tensor, share: float) -> "Index":
        length = math.ceil(share * int(real.sum(1).min()))
        scores, columns = _partial_products(centroids, keys, real).topk(length)
        return cls(centroids, columns.int(), scores, scores[..., -1], keys.shape[2])

    def add(self, keys: Tensor, real: Tensor) -> None:
        """The keys past `columns` take the place of the lowest, wherever they score higher."""
        start, self.columns = self.columns, keys.shape[2]
        new = _partial_products(self.centroids, keys[:, :, start:], real[:, start:])
        columns = torch.arange(start, self.columns, dtype=torch.int, device=keys.device)
        # The lists began in order, so n new keys can have displaced only their last n.
        self.added += self.columns - start
        scores, listed = self.scores[..., -self.added - 1 :], self.keys[..., -self.added - 1 :]
        best = torch.cat([scores, new], -1).topk(scores.shape[-1], sorted=False)
        listed.copy_(torch.cat([listed, columns.expand_as(new)], -1).gather(-1, best.indices))
        scores.copy_(best.values)
        self.floor = scores.amin(-1)

    def look_up(self, query: Tensor) -> tuple[Tensor, Tensor]:
        """The nearest centroid's list in each subspace, end to end: columns and scores (b h l)."""
        nearest = (_split(query, self.centroids.shape[2]) @ self.centroids.mT).argmax(-1).flatten()
        count = self.centroids.shape[3]
        lists = nearest + torch.arange(0, len(nearest) * count, count, device=query.device)
        columns = self.keys.flatten(0, 3).index_select(0, lists)
        scores = self.scores.flatten(0, 3).index_select(0, lists)
        scores -= self.floor.flatten()[lists, None]
        return columns.view(*query.shape[:2], -1).long(), scores.view(*query.shape[:2], -1)


class Attention:
    """Dense attention that keeps its time. One instance serves every layer of one context."""

    seconds = 0.0

    def __call__(
        self, layer: Any, query: Tensor, keys: Tensor, values: Tensor, real: Tensor, **dense: Any
    ) -> Tensor:
        if query.shape[2] > 1:
            output: Tensor = sdpa_attention_forward(layer, query, keys, values, **dense)[0]
            return output
        # Heads that share keys read them once, so that CSAttention has a fast rival.
        grouped = query.reshape(*keys.shape[:2], -1, query.shape[3])
        output = scaled_dot_product_attention(
            grouped, keys, values, attn_mask=dense["attention_mask"], scale=dense.get("scaling")
        )
        return output.reshape(query.shape).transpose(1, 2)


class DecodingStep(NamedTuple):
    """What all layers share in one decoding step. Rows differ in length, and so in their counts.

    `always` (b 1 w) holds the first column and the window. `closed` (b 1 n) is minus infinity at
    those and at padding, and else zero. `counts` (b 1 w+k) says which chosen columns count.
    """

    real: Tensor
    always: Tensor
    closed: Tensor
    counts: Tensor

    @classmethod
    def of(cls, real: Tensor, window: int, sparsity: float) -> "DecodingStep":
        places = real.cumsum(1)
        lengths = places[:, -1:]
        is_kept = real & ((places == 1) | (places > lengths - window))
        kept = is_kept.sum(1, keepdim=True)
        always = is_kept.float().topk(int(kept.max())).indices
        budget = (lengths * (1 - sparsity)).ceil().minimum(lengths - kept)
        counts = [torch.arange(int(n.max()), device=real.device) < n for n in (kept, budget)]
        closed = torch.where(real & ~is_kept, 0.0, -math.inf)
        return cls(real, always[:, None], closed[:, None], torch.cat(counts, 1)[:, None])


class CSAttention(Attention):
    def __init__(self, options: IndexOptions, sparsity: float) -> None:
        self.options = options
        self.sparsity = sparsity
        self.indexes: dict[int, Index] = {}
        self._prefilled: dict[int, list[tuple[Tensor, Tensor]]] = {}
        self._step: DecodingStep | None = None

    def __call__(
        self, layer: Any, query: Tensor, keys: Tensor, values: Tensor, real: Tensor, **dense: Any
    ) -> Tensor:
        if query.shape[2] > 1 or layer.layer_idx not in self.indexes:
            self._prefill(layer.layer_idx, query, keys, real)
            return super().__call__(layer, query, keys, values, real, **dense)
        index = self.indexes[layer.layer_idx]
        if keys.shape[2] - index.columns >= self.options.window:
            index.add(keys, real)
        chosen, counts = self.choose(index, query, keys, real)
        keys, values = _gather(chosen, keys, values)
        output = scaled_dot_product_attention(
            query,
            keys,
            values,
            attn_mask=counts[:, :, None],
            scale=dense.get("scaling"),
        )
        return output.transpose(1, 2)

    def choose(
        self, index: Index, query: Tensor, keys: Tensor, real: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The columns to attend to (b h k), and which of them count."""
        if self._step is None or self._step.real is not real:
            self._step = DecodingStep.of(real, self.options.window, self.sparsity)
        _, always, closed, counts = self._step
        budget, heads = counts.shape[2] - always.shape[2], query.shape[1]
        columns, scores = index.look_up(query)
        totals = closed.repeat(1, heads, 1).scatter_add_(2, columns, scores)
        if counts.shape[2] <= index.keys.shape[-1] and columns.shape[2] < keys.shape[2]:
            # One list alone could fill the budget, so no unlisted key need be ranked.
            scores = totals.gather(2, columns)
            places = torch.arange(columns.shape[2], device=real.device).float().expand_as(scores)
            is_repeat = totals.scatter_(2, columns, places).gather(2, columns) != places
            best = scores.masked_fill_(is_repeat, -math.inf).topk(budget, sorted=len(real) > 1)
            top = columns.gather(2, best.indices)
        else:
            top = totals.topk(budget, sorted=len(real) > 1).indices
        return torch.cat([always.expand(-1, heads, -1), top], 2), counts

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
    """From (b h n d) to (b h m n d). Position rotates dimension i with i + d / 2."""
    paired = vectors.float().reshape(*vectors.shape[:3], 2, -1).mT
    return paired.reshape(*vectors.shape[:3], subspaces, -1).transpose(2, 3)


def _spaced(points: Tensor, count: int) -> Tensor:
    return points[:, :, torch.linspace(0, points.shape[2] - 1, count).round().long()]


def _partial_products(centroids: Tensor, keys: Tensor, real: Tensor) -> Tensor:
    """(b h m c n). Several query heads may share one head of keys."""
    parts = _split(keys, centroids.shape[2])
    products = centroids @ parts.repeat_interleave(centroids.shape[1] // keys.shape[1], dim=1).mT
    return products.masked_fill_(~real[:, None, None, None], -math.inf)


def _gather(chosen: Tensor, keys: Tensor, values: Tensor) -> list[Tensor]:
    """Each query head's chosen keys and values (b h k d), from the head that it shares."""
    rows, shared, columns, _ = keys.shape
    starts = torch.arange(0, rows * shared * columns, columns, device=keys.device)[:, None]
    places = (chosen.reshape(rows * shared, -1) + starts).flatten()
    return [
        each.flatten(0, 2).index_select(0, places).view(*chosen.shape, -1)
        for each in (keys, values)
    ]
