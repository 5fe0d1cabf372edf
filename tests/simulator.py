"""A simulated model with planted effects, and a loopback endpoint that adds faults to it.

It sees only the text of a prompt, as a real endpoint would. Nothing that it yields says anything
about a real model.
"""

import asyncio
import json
import re
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from random import Random

from aiohttp import web

from flexure.core import Reply, Usage
from flexure.models import Model

FIRST = 10_000
ITEM = re.compile(r"\b(\d{5,7})\b")


def parcel_rows(count, references=True):
    """Tasks that keep a number under any rewording, by which the simulator knows them."""
    return [
        {"id": f"t{item}", "question": question(item)}
        | ({"answer": str(truth(item))} if references else {})
        for item in range(count)
    ]


def question(item):
    return (
        f"Parcel {FIRST + item} contains {item % 40 + 20} pencils. Another {item % 7 + 2} pencils "
        "arrive, neatly wrapped. How many pencils does the parcel contain?"
    )


def truth(item):
    return item % 40 + 20 + item % 7 + 2


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


@dataclass(frozen=True)
class Seen:
    """One task as the simulated model meets it. `luck` is shared by a whole prompt."""

    item: int
    size: int
    position: int
    text: str
    luck: float

    @property
    def is_uppercase(self):
        return "PARCEL" in self.text


@dataclass
class Simulated(Model):
    """`chance` gives the probability of a right answer, and `thinking` the tokens spent on it."""

    chance: Callable[[Seen], float] = lambda seen: 0.9
    thinking: Callable[[Seen], float] | None = None
    shows_thinking: bool = True
    seed: int = 0
    name: str = "simulated"

    def __post_init__(self):
        self.endpoint = f"simulated/{self.seed}"
        self.rng = Random(self.seed)
        self.calls = 0

    def answer(self, seen):
        right = self.rng.random() < self.chance(seen)
        return truth(seen.item) + (0 if right else self.rng.randint(1, 400))

    def reply_to(self, contents):
        self.calls += 1
        text, luck = contents[-1], self.rng.random()
        items = [int(number) - FIRST for number in ITEM.findall(text)]
        slots = [Seen(item, len(items), n, text, luck) for n, item in enumerate(items, 1)]
        answers = "ANSWERS:\n" + "\n".join(f"{s.position}. {self.answer(s)}" for s in slots)
        spent = [round(self.thinking(seen)) if self.thinking else 0 for seen in slots]
        trace = (f"Q{n:02d} " + "hmm " * (tokens - 1) for n, tokens in enumerate(spent, 1))
        return Reply(
            text=answers,
            reasoning="".join(trace) if self.thinking and self.shows_thinking else None,
            usage=Usage(
                input=sum(map(len, contents)) // 4,
                output=sum(spent) + 3 * len(slots),
                reasoning=sum(spent) if self.thinking else None,
            ),
            model=self.name,
        )

    async def __call__(self, prompt):
        return self.reply_to([message.content for message in prompt.messages])


def completion(text, finish="stop", usage=None, reasoning=None):
    usage = usage or Usage(input=50, output=5)
    message = {"role": "assistant", "content": text, "reasoning_content": reasoning}
    return {
        "id": "simulated",
        "object": "chat.completion",
        "created": 0,
        "model": "simulated",
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {
            "prompt_tokens": usage.input,
            "completion_tokens": usage.output,
            "total_tokens": usage.input + usage.output,
        },
    }


def error(status, code, headers=None):
    body = {"error": {"message": f"simulated {code}", "type": code, "code": code}}
    return web.json_response(body, status=status, headers=headers)


class Endpoint:
    """`fault(request, text)` may return a response to send in place of the model's."""

    def __init__(self, model, fault=None, delay=0.0):
        self.model, self.fault, self.delay = model, fault, delay
        self.url = ""
        self.bodies = []
        self.answered = Counter()
        self.in_flight = self.most_in_flight = 0

    async def chat(self, request):
        body = await request.json()
        self.bodies.append(body)
        contents = [message["content"] for message in body["messages"]]
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            if self.fault and (response := self.fault(request, contents[-1])) is not None:
                return response
            await asyncio.sleep(self.delay)
            # By the prompt, so that the order of arrival does not change the result.
            self.model.rng.seed(f"{self.model.seed}/{contents}/{self.answered[contents[-1]]}")
            reply = self.model.reply_to(contents)
            self.answered[contents[-1]] += 1
            return web.json_response(completion(reply.text, "stop", reply.usage, reply.reasoning))
        finally:
            self.in_flight -= 1

    def application(self):
        app = web.Application(client_max_size=2**26)
        app.router.add_post("/v1/chat/completions", self.chat)
        return app


@contextmanager
def running(app):
    """Serves an application on loopback from a thread, and yields its address."""
    loop, runner = asyncio.new_event_loop(), web.AppRunner(app, shutdown_timeout=0.2)
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0, backlog=2048).start())
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        # Handlers whose callers hung up are still waiting out their delay.
        for task in asyncio.all_tasks(loop):
            task.cancel()
            with suppress(asyncio.CancelledError):
                loop.run_until_complete(task)
        loop.close()


@contextmanager
def serving(model=None, fault=None, delay=0.0):
    endpoint = Endpoint(model or Simulated(), fault, delay)
    with running(endpoint.application()) as address:
        endpoint.url = f"{address}/v1"
        yield endpoint
