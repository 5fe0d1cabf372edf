"""Puts `flexure serve` together: the plan's models, the merger, and a server in front of them."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from flexure.batching.clusters import Encoder, hashed_ngrams, minilm_encoder
from flexure.batching.plan import BatchPlan
from flexure.batching.routes import StoredRoute, require_cheaper
from flexure.core import InputError, Notify, silent
from flexure.core.secrets import public_url
from flexure.gateway.access import choose_access
from flexure.gateway.coverage import Coverage
from flexure.gateway.lean import Handlers, with_lean_context
from flexure.gateway.merger import Checker, LiveRoutes, Merger
from flexure.gateway.metrics import Metrics
from flexure.gateway.options import ServeOptions
from flexure.gateway.server import Server, model_handlers
from flexure.gateway.upstream import Upstream
from flexure.models import Model, load_model
from flexure.models.local import LocalModel
from flexure.models.openai import CHAT
from flexure.models.providers import PROVIDERS
from flexure.models.remote import RemoteModel
from flexure.outputs import Grading
from flexure.perturbations.lean import policy_named
from flexure.prompts import stored_template


@asynccontextmanager
async def open_proxy(
    plan: BatchPlan, model: str | None, options: ServeOptions, notify: Notify = silent
) -> AsyncIterator[str]:
    """Serves the plan, and yields the base URL. Leaving the block finishes what is under way."""
    # A job proves such a plan as it goes. The proxy cannot, since its answers are already sent.
    if plan.batches and plan.evidence.get("from_job") and not plan.confidence:
        raise InputError(
            "a job left this plan, and nothing proves its budget: make one with `flexure plan`"
        )
    async with AsyncExitStack() as stack:
        remote, is_embedded = await _open_model(stack, plan, model, options, notify)
        metrics = Metrics()
        upstream = Upstream(remote, options.timeout, metrics)
        stack.push_async_callback(upstream.aclose)
        template = stored_template(plan.holds_for["template"]).for_model(is_embedded)
        coverage = Coverage(plan, template, await _encoder(plan), upstream)
        routes = LiveRoutes(
            allowed=_allowed_routes(plan, options.efforts),
            by_confidence=set(plan.least_confidence),
            upstream=upstream,
            cheaper=await _open_cheaper(stack, plan, options, upstream, metrics, notify),
            template=template,
            settings=coverage.settings,
            grading=await stack.enter_async_context(Grading()),
            metrics=metrics,
        )
        checker = Checker(plan, options.check_share, metrics, notify)
        merger = Merger(coverage, routes, checker, options, notify)
        stack.push_async_callback(_cancel, checker.under_way)
        stack.push_async_callback(_cancel, merger.under_way)
        handlers = model_handlers(upstream.model_id)
        handlers["POST", "/v1/chat/completions"] = merger.respond
        server = Server(
            handlers=_with_policy(handlers, options, upstream, metrics),
            on_drain=merger.stop_holding,
            options=options,
            access=choose_access(upstream, routes.cheaper, options.host, is_embedded, notify),
            upstream=upstream,
            metrics=metrics,
            notify=notify,
        )
        if not plan.batches:
            notify("This plan batches nothing, so every request passes through.")
        elif not options.merge_anonymous:
            notify("Only requests that name one `user` share a prompt (see --merge-anonymous).")
        yield await stack.enter_async_context(server.listening())


@asynccontextmanager
async def open_lean_proxy(
    model: str, options: ServeOptions, notify: Notify = silent
) -> AsyncIterator[str]:
    """Serves with no plan, and so only applies --lean-context. It yields the base URL."""
    async with AsyncExitStack() as stack:
        loaded = _load(stack, model, options, notify)
        remote = await loaded.client() if isinstance(loaded, LocalModel) else loaded
        if not isinstance(remote, RemoteModel):
            raise InputError(f"the proxy passes requests on to a server, and {model} is a function")
        metrics = Metrics()
        upstream = Upstream(remote, options.timeout, metrics)
        stack.push_async_callback(upstream.aclose)
        server = Server(
            handlers=_with_policy({}, options, upstream, metrics),
            on_drain=lambda: None,
            options=options,
            access=choose_access(upstream, None, options.host, remote is not loaded, notify),
            upstream=upstream,
            metrics=metrics,
            notify=notify,
        )
        yield await stack.enter_async_context(server.listening())


def _with_policy(
    handlers: Handlers, options: ServeOptions, upstream: Upstream, metrics: Metrics
) -> Handlers:
    if options.lean_context is None:
        return handlers
    return with_lean_context(handlers, policy_named(options.lean_context), upstream, metrics)


def _load(stack: AsyncExitStack, name: str, options: ServeOptions, notify: Notify) -> Model:
    model = load_model(
        name,
        base_url=options.base_url,
        headers=options.http_header,
        timeout=options.timeout,
        notify=notify,
    )
    stack.push_async_callback(model.aclose)
    return model


async def _open_model(
    stack: AsyncExitStack, plan: BatchPlan, given: str | None, options: ServeOptions, notify: Notify
) -> tuple[RemoteModel, bool]:
    """Opens the plan's model as the upstream, and says whether it is the embedded one."""
    name = (given or plan.holds_for["model"]).strip()
    spoken = [each for each, provider in PROVIDERS.items() if provider.protocol is CHAT]
    refusal = InputError(
        f"the proxy passes requests on in OpenAI's protocol, which {name} does not speak. Make "
        f"the plan with a model of {', '.join(spoken)} or local; openai/NAME with --base-url "
        "reaches any compatible server"
    )
    # Loading a function would import whatever module a plan file names.
    if name.partition("/")[0].lower() not in (*spoken, "local") or ".py:" in name:
        raise refusal
    model = _load(stack, name, options, notify)
    plan.require({**plan.holds_for, "model": model.name})
    if (measured := public_url(plan.holds_for["endpoint"])) != model.endpoint:
        notify(
            f"The plan was measured at {measured}, but requests go to "
            f"{model.endpoint}. --base-url changes that."
        )
    if isinstance(model, LocalModel):
        return await model.client(), True
    if isinstance(model, RemoteModel):
        return model, False
    raise refusal


async def _open_cheaper(
    stack: AsyncExitStack,
    plan: BatchPlan,
    options: ServeOptions,
    upstream: Upstream,
    metrics: Metrics,
    notify: Notify,
) -> Upstream | Model | None:
    """Opens the plan's cheaper model, but only if the user names it too."""
    endpoints = {public_url(each.endpoint or "") for each in plan.routes.values() if each.model}
    if not (options.cheaper and endpoints):
        require_cheaper(plan.routes, None)
        return None
    base_url, timeout = options.cheaper_base_url, options.timeout
    model = load_model(options.cheaper, base_url=base_url, timeout=timeout, notify=notify)
    stack.push_async_callback(model.aclose)
    require_cheaper(plan.routes, model.name)
    for measured in endpoints - {model.endpoint}:
        notify(
            f"The cheaper model was measured at {measured}, but requests go to "
            f"{model.endpoint}. --cheaper-base-url changes that."
        )
    if isinstance(model, LocalModel):
        await model.client()
    elif isinstance(model, RemoteModel):
        if model.connection.address == upstream.address:
            beside = Upstream(model, timeout, metrics)
            stack.push_async_callback(beside.aclose)
            return beside
        model.connection.share_headers_of(upstream.connection)
        model.connection.session()  # Raises now if its key is missing.
    return model


def _allowed_routes(plan: BatchPlan, efforts: tuple[str, ...] | None) -> dict[str, StoredRoute]:
    if efforts is None:
        return plan.routes
    return {
        name: each for name, each in plan.routes.items() if each.model or each.effort in efforts
    }


async def _encoder(plan: BatchPlan) -> Encoder:
    if (features := plan.features) == "ngrams":
        return hashed_ngrams
    if features != "minilm":
        raise InputError(
            f"this plan would send every caller's text to {features} under the proxy's "
            "own key: make it with --features ngrams or minilm"
        )
    return await minilm_encoder()


async def _cancel(tasks: Iterable[asyncio.Task[Any]]) -> None:
    running = list(tasks)
    for task in running:
        task.cancel()
    await asyncio.gather(*running, return_exceptions=True)
