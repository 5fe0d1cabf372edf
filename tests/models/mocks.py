"""A scripted endpoint on loopback, and the bodies that providers send."""

import json
from collections import deque

from aiohttp import web

from flexure.core import Message, Prompt, Settings
from flexure.models import load_model


class Endpoint:
    """Answers with its script in order, repeating the last step; a step may be a handler."""

    def __init__(self):
        self.url = None
        self.requests = []
        self.bodies = []
        self.models = []
        self._steps = deque([chat()])

    def script(self, *steps):
        self._steps = deque(steps)

    def model(self, name="openai/m", **options):
        self.models.append(load_model(name, **{"base_url": self.url, **options}))
        return self.models[-1]

    async def handle(self, request):
        self.requests.append(request)
        self.bodies.append(await request.json())
        step = self._steps.popleft() if len(self._steps) > 1 else self._steps[0]
        if callable(step):
            return await step(request)
        status, body, *headers = step if isinstance(step, tuple) else (200, step)
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        return web.Response(status=status, body=data, headers=headers[0] if headers else None)


def prompt(text="What is 2 + 2?", system=None, **settings):
    messages = [Message("system", system)] if system else []
    return Prompt(messages=(*messages, Message("user", text)), settings=Settings(**settings))


def chat(content="4", finish="stop", usage=None, **message):
    choice = {"message": {"content": content, **message}, "finish_reason": finish}
    return {"model": "served", "choices": [choice], "usage": usage}


def chunk(finish=None, **delta):
    return {"model": "served", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def message(*blocks, stop="end_turn", usage=None):
    content = list(blocks) or [{"type": "text", "text": "4"}]
    return {"model": "served", "content": content, "stop_reason": stop, "usage": usage}


def message_events(thoughts, texts, stop="end_turn"):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 5, "output_tokens": 1}
    events = [{"type": "message_start", "message": {"model": "served", "usage": usage}}]
    for index, (kind, pieces) in enumerate([("thinking", thoughts), ("text", texts)]):
        block = {"type": kind, kind: ""}
        events.append({"type": "content_block_start", "index": index, "content_block": block})
        events += [
            {"type": "content_block_delta", "index": index, "delta": {kind: piece}}
            for piece in pieces
        ]
        events += [{"type": "content_block_stop", "index": index}, {"type": "ping"}]
    usage = {"input_tokens": None, "output_tokens": 30}
    events.append({"type": "message_delta", "delta": {"stop_reason": stop}, "usage": usage})
    return [*events, {"type": "message_stop"}]


def error(text="", **fields):
    return {"error": {"message": text, **fields}}


def sse(*events, newline="\n", escape=False):
    data = (e if isinstance(e, str) else json.dumps(e, ensure_ascii=escape) for e in events)
    stream = ": keep-alive\n\n" + "".join(f"event: x\ndata: {each}\n\n" for each in data)
    return stream.replace("\n", newline).encode()
