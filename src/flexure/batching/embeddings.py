"""Sentence embeddings in place of n-grams: MiniLM in this process, or an endpoint."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial

import numpy as np

from flexure.batching.features import LONGEST_TEXT, Encoder, hashed_ngrams
from flexure.batching.measuring import Floats
from flexure.batching.options import BudgetOptions
from flexure.core import InputError, Message, Prompt, StopRun, Task
from flexure.models import Price, find_price
from flexure.models.embedding import load_embedding_model
from flexure.prompts import state_task
from flexure.runner import Runner, Session, Watch

MINILM = "Xenova/all-MiniLM-L6-v2"


@asynccontextmanager
async def open_encoder(
    features: str, options: BudgetOptions, session: Session, watch: Watch
) -> AsyncIterator[Encoder]:
    if features == "ngrams" or session.options.dry_run:
        yield hashed_ngrams
    elif features == "minilm":
        yield await minilm_encoder()
    else:
        model = load_embedding_model(features, options.embeddings_url, session.options.timeout)
        rate = options.embeddings_price
        price = find_price(model, writes=False) if rate is None else Price(rate, 0.0, rate)
        tally = session.runner.tally.sharing_cap(price, features, "--embeddings-price")
        runner = Runner(model, session.runner.store, tally, concurrency=model.concurrency)
        try:
            with watch.interruption.calling(runner.interrupt):
                yield partial(_from_endpoint, runner, session)
        finally:
            await model.aclose()
        if tally.paid.calls:
            cost = "unknown" if tally.paid.cost is None else f"${tally.paid.cost:.4g}"
            watch.notify(f"Savings leave out {tally.paid.calls:,} new embeddings, cost {cost}.")


async def _from_endpoint(runner: Runner, session: Session, tasks: Sequence[Task]) -> Floats:
    """Through the store, one text a call, so that none is paid for twice."""

    async def embed(task: Task) -> list[float]:
        messages = (Message("user", _text(task)),)
        result = await runner.ask(Prompt(messages=messages, condition="embed", sample="embed:0"))
        if not result.reply:
            raise runner.stopped or StopRun(f"the embeddings endpoint failed: {result.failure}")
        return list(json.loads(result.reply.text))

    return _unit_rows(np.array(await session.each(embed, tasks)))


async def minilm_encoder() -> Encoder:
    embed = await asyncio.to_thread(_load_minilm)
    return lambda tasks: asyncio.to_thread(embed, tasks)


def _load_minilm() -> Callable[[Sequence[Task]], Floats]:
    try:
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer
    except ImportError as error:
        raise InputError(f"--features minilm needs Flexure's extra `embeddings`: {error}") from None
    try:
        tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
        network = onnxruntime.InferenceSession(hf_hub_download(MINILM, "onnx/model_quantized.onnx"))
    except OSError as error:
        raise StopRun(f"cannot download {MINILM}: {error}") from error
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)

    def embed(task: Task) -> Floats:
        # One at a time, since quantisation would make a vector depend on the rest of its batch.
        ids = np.array([tokenizer.encode(_text(task)).ids])
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        return np.asarray(network.run(None, inputs)[0][0].mean(axis=0), dtype=float)

    return lambda tasks: _unit_rows(np.array([embed(task) for task in tasks]))


def _text(task: Task) -> str:
    return state_task(task)[:LONGEST_TEXT].encode(errors="replace").decode()


def _unit_rows(vectors: Floats) -> Floats:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12))
