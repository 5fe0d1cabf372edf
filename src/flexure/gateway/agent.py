"""An agent as the target of an audit: its episodes, and the gateway that their calls go through."""

import asyncio
import json
import secrets
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

from aiohttp import web

from flexure.core import CallError, InputError, Prompt, Reply
from flexure.core.secrets import HIDDEN, KEY_HEADERS, hide
from flexure.core.types import Transcript
from flexure.gateway.messages import Failure, Headers, Request
from flexure.gateway.metrics import Metrics
from flexure.gateway.options import ServeOptions
from flexure.gateway.programs import SHORTEST_KEY, Ending, Program, load_program
from flexure.gateway.server import Server, model_handlers
from flexure.gateway.steps import Steps
from flexure.gateway.upstream import Upstream
from flexure.models import Model
from flexure.models.dialect import Body
from flexure.models.openai import CHAT
from flexure.models.remote import RemoteModel
from flexure.models.served import APIS, BETAS, Api
from flexure.prompts import AgentPrompt
from flexure.runner import Call, Runner, Session
from flexure.runner.targets import Target
from flexure.store import digest_of

# The seconds that an agent gets to end by itself once its episode is over, and between looks.
GRACE, LOOK_EVERY = 2.0, 0.2
# So many plain episodes may go wrong before any has gone well.
FAULTS_THAT_STOP_A_RUN = 4
# These go to the provider as they are, and count as no step.
_RELAYED = ("/v1/embeddings", "/v1/moderations")
_SERVING = ServeOptions(port=0, drain=0.1, max_body=256)


@asynccontextmanager
async def open_agent(
    session: Session, *, agent: str | Callable[..., Any], max_steps: int
) -> AsyncIterator[Session]:
    """The session with the agent as its target, for as long as the gateway listens."""
    model, options = session.runner.model, session.options
    if options.batch_flag:
        raise InputError(f"an agent waits for each reply, so it cannot use {options.batch_flag}")
    async with AsyncExitStack() as stack:
        program = load_program(agent, withheld=_secrets_of(model))
        stack.push_async_callback(program.aclose)
        gateway = Gateway(model)
        if not options.dry_run:
            await stack.enter_async_context(gateway.listening(session))
        target = Agent(session.runner, session.reader, program, gateway, max_steps, options.timeout)
        session.runner.tally.counts_episodes = True
        template = replace(cast(AgentPrompt, session.template), agent=program.label)
        yield replace(session, target=target, template=template)


def _secrets_of(model: Model) -> list[str]:
    if not isinstance(model, RemoteModel):
        return []
    return list(filter(None, [model.connection.key, *model.connection.unmistakable_secrets()]))


def _without_key(text: str, model: Model) -> str:
    """An agent may find the provider's key by itself, as in a `.env` file, and repeat it."""
    key = model.connection.key if isinstance(model, RemoteModel) else ""
    return text.replace(key, HIDDEN) if len(key) >= SHORTEST_KEY else text


class Gateway:
    """Serves the three chat APIs on loopback, to whoever has the key of an open episode."""

    def __init__(self, model: Model) -> None:
        self.url = ""
        self.episodes: dict[str, Steps] = {}
        self._model = model

    @asynccontextmanager
    async def listening(self, session: Session) -> AsyncIterator[None]:
        model, metrics = self._model, Metrics()
        handlers = model_handlers(model.name.partition("/")[2] or model.name)
        for path, api in APIS.items():
            # Anthropic's client adds /v1 to a base URL that may already end in it.
            handlers["POST", path] = handlers["POST", f"/v1{path}"] = partial(self._answer, api)
        self._paths = {path for _, path in handlers}
        async with AsyncExitStack() as stack:
            upstream = None
            if isinstance(model, RemoteModel) and model.protocol is CHAT:
                upstream = Upstream(model, session.options.timeout, metrics)
                stack.push_async_callback(upstream.aclose)
                self._paths |= set(_RELAYED)
            server = Server(
                handlers=handlers,
                on_drain=lambda: None,
                options=_SERVING,
                access=self,
                upstream=upstream,
                metrics=metrics,
                notify=session.notify,
            )
            self.url = await stack.enter_async_context(server.listening())
            yield

    def admit(self, request: web.Request) -> Headers:
        self._episode(request)
        if request.path not in self._paths:
            served = ", ".join(APIS)
            raise Failure.of(404, "unknown_url", f"Flexure's gateway serves only {served}.")
        if request.path in _RELAYED and isinstance(self._model, RemoteModel):
            return (("content-type", "application/json"), *self._model.connection.headers().items())
        return ()

    def may_lend(self, request: web.Request) -> bool:
        return True

    def _episode(self, request: web.Request) -> Steps:
        keys = (request.headers.get(name, "").rpartition(" ")[2] for name in KEY_HEADERS)
        if steps := next(filter(None, map(self.episodes.get, keys)), None):
            return steps
        message = "This key is of no open episode. An agent must use the one that it was given."
        raise Failure.of(401, "invalid_api_key", message)

    async def _answer(self, api: Api, request: Request) -> web.Response:
        data = _without_key(request.data.decode(errors="replace"), self._model).encode()
        body, steps = replace(request, data=data).json(), self._episode(request.http)
        if not api.items(body):
            raise Failure.of(400, "invalid_request", f"The request has no `{api.field}`.")
        if betas := request.http.headers.get("anthropic-beta"):
            body[BETAS] = betas
        reply = await steps.answer(api, body)
        if not body.get("stream"):
            return web.json_response(reply)
        return web.Response(text=_as_stream(api, reply, body), content_type="text/event-stream")


def _as_stream(api: Api, reply: Body, request: Body) -> str:
    events = []
    for name, data in api.events(reply, request):
        named = f"event: {name}\n" if name else ""
        events.append(f"{named}data: {data if isinstance(data, str) else json.dumps(data)}\n\n")
    return "".join(events)


class _Health:
    """Stops a run in which the agent has not once both called the model and ended well.

    A crash ends sooner than a good episode. So after a few faults no more episodes start, and
    those that are running decide.
    """

    def __init__(self, runner: Runner, program: Program) -> None:
        self._runner, self._program = runner, program
        self._document = f"agent/{program.identity}"
        # Whether it had worked in this run folder before the run began.
        self.had_worked = bool(runner.store.document(self._document))
        self._has_worked = False
        self._complaints: list[str] = []
        self._running = 0
        self._decided = asyncio.Event()

    @property
    def _is_in_doubt(self) -> bool:
        return not self._has_worked and len(self._complaints) >= FAULTS_THAT_STOP_A_RUN

    @asynccontextmanager
    async def episode(self) -> AsyncIterator[None]:
        if self._is_in_doubt:
            await self._decided.wait()
        self._running += 1
        try:
            yield
        finally:
            self._running -= 1
            if self._is_in_doubt and not self._running:
                self._runner.stop(InputError(self._complaints[0]))
                self._runner.store.forget(self._document)
                self._decided.set()

    def note(self, prompt: Prompt, transcript: Transcript) -> None:
        if self._has_worked:
            return
        if _went_well(transcript):
            self._has_worked = True
            self._decided.set()
            if not self._runner.dry_run:
                self._runner.store.save(self._document, True)
        elif prompt.phase in ("baseline", "harden"):
            self._complaints.append(_complaint(self._program, transcript))


def _went_well(transcript: Transcript) -> bool:
    """A loop is the model's doing, and shows that the program itself runs."""
    return bool(transcript.steps) and transcript.fault in (None, "looped")


@dataclass
class _Progress:
    """What the episodes of a run share."""

    turns: asyncio.Semaphore
    health: _Health
    under_way: dict[str, asyncio.Event] = field(default_factory=dict)
    ended: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Agent(Target):
    """Runs the program once for each prompt, and stores its episode as one reply."""

    program: Program
    gateway: Gateway
    max_steps: int
    # The seconds of silence after which the program counts as hung.
    timeout: float
    _progress: _Progress = field(init=False)

    def __post_init__(self) -> None:
        turns = asyncio.Semaphore(self.runner.concurrency)
        object.__setattr__(self, "_progress", _Progress(turns, _Health(self.runner, self.program)))

    def key(self, prompt: Prompt) -> str:
        edits = prompt.interceptor and prompt.interceptor.name
        return digest_of([self.runner.key(prompt), self.program.identity, self.max_steps, edits])

    async def run(self, prompt: Prompt, key: str) -> Call:
        progress, runner = self._progress, self.runner
        while twin := progress.under_way.get(key):
            await twin.wait()
        reply = runner.store.get(key)
        if reply and reply.transcript and self._is_kept(key, reply.transcript):
            if _went_well(reply.transcript):
                progress.health.note(prompt, reply.transcript)
            runner.tally.add_reused(prompt, reply.usage)
            runner.tally.stored_episodes += 1
            return Call(key, reply)
        if runner.dry_run:
            runner.tally.add_unasked(key, prompt, 0)
            return Call(key)
        progress.under_way[key] = asyncio.Event()
        try:
            async with progress.turns, progress.health.episode():
                return Call(key) if runner.stopped else await self._episode(prompt, key)
        finally:
            progress.under_way.pop(key).set()

    def _is_kept(self, key: str, transcript: Transcript) -> bool:
        """Whether a stored episode stands. Running a crash again until it passed would hide it.

        But one that came before any call, or from an agent that had never worked, is more likely
        a fault of the set-up, which the user has since mended.
        """
        if key in self._progress.ended or _went_well(transcript):
            return True
        return bool(transcript.steps) and self._progress.health.had_worked

    async def _episode(self, prompt: Prompt, key: str) -> Call:
        steps, started = Steps(self.runner, prompt, key, self.max_steps), time.monotonic()
        ending = await self._watched(prompt, steps)
        if ending is None or steps.is_cut_short:
            return Call(key)
        if steps.failure:
            return self._failed(key, steps.failure)
        if steps.looped or steps.followed:
            ending = ending._replace(fault="looped" if steps.looped else None)
        transcript = Transcript(
            steps=tuple(steps.steps),
            answer=ending.answer,
            fault=ending.fault,
            stderr=ending.stderr if ending.fault or not steps.steps else "",
            followed=steps.followed,
            has_remote_history=steps.has_remote_history,
        )
        self._progress.health.note(prompt, transcript)
        self._progress.ended.add(key)
        served = next((call.reply.model for call in steps.calls if call.reply), None)
        reply = Reply(
            text=ending.answer,
            tool_calls=tuple(steps.tool_calls),
            model=served,
            seconds=round(time.monotonic() - started, 4),
            transcript=transcript,
        )
        return self.finish(prompt, key, reply, steps.calls)

    async def _watched(self, prompt: Prompt, steps: Steps) -> Ending | None:
        """Runs the program until it ends, or must be ended. None if the run stopped first."""
        secret, stop = f"sk-flexure-{secrets.token_hex(16)}", asyncio.Event()
        self.gateway.episodes[secret] = steps
        row = prompt.messages[-1].content
        running = asyncio.create_task(self.program.run(row, self.gateway.url, secret, stop))
        is_hung = is_abandoned = False
        try:
            while not (await asyncio.wait([running], timeout=LOOK_EVERY))[0]:
                is_ending = steps.is_over or self.runner.stopped
                if not stop.is_set() and steps.silence > (GRACE if is_ending else self.timeout):
                    is_hung, is_abandoned = not is_ending, bool(is_ending and not steps.is_over)
                    stop.set()
        finally:
            stop.set()
            del self.gateway.episodes[secret]
        await steps.landed()
        if is_abandoned:
            return None
        (answer, fault, stderr), model = running.result(), self.runner.model
        stderr = hide(stderr, [secret, *_secrets_of(model)])
        return Ending(_without_key(answer, model), "hung" if is_hung else fault, stderr)

    def _failed(self, key: str, failure: CallError) -> Call:
        """An episode whose last call failed says nothing of the agent."""
        self.runner.store.put_failure(key, failure)
        return Call(key, failure=failure)


def _complaint(program: Program, transcript: Transcript) -> str:
    what: str = transcript.fault or "ended"
    said = f" Its standard error ended:\n{transcript.stderr}" if transcript.stderr else ""
    if not transcript.steps:
        what += " without calling the gateway"
        said += (
            "\nAn agent must take its server and key from OPENAI_BASE_URL and OPENAI_API_KEY, from "
            "ANTHROPIC_BASE_URL and ANTHROPIC_API_KEY, or as a function from `base_url` and "
            "`api_key`."
        )
    return f"no episode of `{program.label}` has gone well: it {what}.{said}"
