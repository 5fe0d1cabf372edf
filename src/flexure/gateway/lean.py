"""Applies a lean context to live requests of all three APIs."""

import json
from dataclasses import replace

from aiohttp import web

from flexure.gateway.messages import Request
from flexure.gateway.metrics import Metrics
from flexure.gateway.server import Handler
from flexure.gateway.upstream import Upstream
from flexure.models.served import APIS, Api
from flexure.perturbations.requests import Interception
from flexure.runner.tally import CHARACTERS_PER_TOKEN

Handlers = dict[tuple[str, str], Handler]


def with_lean_context(
    handlers: Handlers, policy: Interception, upstream: Upstream, metrics: Metrics
) -> Handlers:
    """The handlers, with each request that the policy changes edited and sent straight on."""

    def handler_for(api: Api) -> Handler:
        async def respond(request: Request) -> web.StreamResponse:
            body = request.json()
            turns = api.turns(body)
            edits = policy.edits([turn.message for turn in turns], api.tools(body))
            is_out_of_reach = api.has_remote_history(body) or not body
            edited = api.edited(body, turns, edits) if edits and not is_out_of_reach else body
            state = "out_of_reach" if is_out_of_reach else "whole" if edited == body else "lean"
            metrics.lean_requests.labels(state).inc()
            before = json.dumps(body, ensure_ascii=False)
            after = json.dumps(edited, ensure_ascii=False) if state == "lean" else before
            metrics.lean_tokens.labels("received").inc(len(before) / CHARACTERS_PER_TOKEN)
            saved = max(0, len(before) - len(after)) / CHARACTERS_PER_TOKEN
            metrics.lean_tokens.labels("saved").inc(saved)
            if state == "lean":
                request = replace(request, data=json.dumps(edited).encode())
            elif usual := handlers.get(("POST", api.path)):
                return await usual(request)
            metrics.requests.labels("passed").inc()
            return await upstream.relay(request, is_stream=bool(body.get("stream")))

        return respond

    return handlers | {("POST", path): handler_for(api) for path, api in APIS.items()}
