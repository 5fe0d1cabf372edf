import asyncio
import os
import subprocess
import sys
import threading
from functools import partial

import pytest

from flexure.core import CallError, InputError, Prompt, Reply, StopRun
from flexure.models import load_model
from tests.models.mocks import prompt

pytestmark = pytest.mark.anyio


async def from_messages(messages):
    return messages[0]["role"]


def from_prompt(asked: Prompt):
    return Reply(text=asked.condition)


def from_quoted(messages: "Prompt"):
    return messages.condition


class Bot:
    def __init__(self, answer):
        self.answer, self.calls = answer, 0

    async def __call__(self, text):
        self.calls += 1
        return self.answer


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda text: text, "Be brief\n\nHi"),
        (str.upper, "BE BRIEF\n\nHI"),
        (lambda text: "<think>5</think>4\ud800", "4\ufffd"),
        (lambda text: None, ""),
        (lambda messages: from_messages(messages), "system"),
        (from_messages, "system"),
        (from_prompt, "baseline"),
        (from_quoted, "baseline"),
        (Bot("4"), "4"),
        ("string:capwords", "Be Brief Hi"),
    ],
)
async def test_what_a_function_gets_and_gives(function, text):
    assert (await load_model(function)(prompt("Hi", system="Be brief"))).text == text


async def test_sync_functions_run_alone_by_default_but_can_overlap():
    everyone = threading.Barrier(40, timeout=10)
    model = load_model(lambda text: str(everyone.wait()))
    assert (model.concurrency, load_model(from_messages).concurrency) == (1, 16)
    await asyncio.gather(*(model(prompt()) for _ in range(40)))


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (KeyError("x"), "rejected"),
        (StopIteration(), "rejected"),
        (SystemExit(), "rejected"),
        (ConnectionResetError(), "connection"),
        (TimeoutError(), "connection"),
        (type("RateLimitError", (Exception,), {})(), "rate_limit"),
        (StopRun("enough"), None),
    ],
)
async def test_exceptions(error, cause):
    def broken(text):
        raise error

    with pytest.raises(CallError if cause else StopRun) as caught:
        await load_model(broken)(prompt())
    assert getattr(caught.value, "cause", None) == cause


async def test_a_hung_function_times_out():
    with pytest.raises(CallError, match="TimeoutError"):
        await load_model(lambda text: asyncio.sleep(30), timeout=0.01)(prompt())


async def test_another_kind_of_result_is_refused():
    with pytest.raises(InputError, match="returned dict"):
        await load_model(lambda text: {})(prompt())


def saying(answer):
    return lambda text: answer


def test_different_functions_never_share_an_endpoint():
    def ask(text, answer):
        return answer

    functions = [lambda text: "a", lambda text: "b", lambda text, x=1: x, lambda text, x=2: x]
    functions += [saying("a"), saying("b"), saying(saying(1)), saying(saying(2))]
    functions += [partial(ask, answer="a"), partial(ask, answer="b"), Bot("a"), Bot("b")]
    functions += [str.upper, str.lower]
    assert len({load_model(function).endpoint for function in functions}) == len(functions)


async def test_a_functions_own_bookkeeping_leaves_its_endpoint_alone():
    calls, seen = 0, []

    def counting(text):
        nonlocal calls
        calls += 1
        seen.append(text)

    for function in (counting, Bot("a")):
        model = load_model(function)
        await model(prompt())
        assert load_model(function).endpoint == model.endpoint


def test_the_endpoint_is_the_same_in_every_process():
    code = (
        "from flexure.models import load_model\n"
        "print(load_model(lambda t, o=object(): [w in {'a', 'b', 'c'} for w in t]).endpoint)"
    )
    printed = {
        subprocess.check_output(
            [sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(printed) == 1
