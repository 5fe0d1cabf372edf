"""From options to an open run folder, models and grader, all closed again at the end."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import astuple, dataclass, field
from typing import Any

from flexure.core import InputError, Notify, Prompt, Reply, silent
from flexure.core.functions import import_function
from flexure.grading import Grader, Grading, judge
from flexure.models import Model, Price, find_price, load_model
from flexure.models.batch_api import DISCOUNT, batch_api
from flexure.models.batch_lines import BatchLines
from flexure.runner.batches import FORGET, open_batches
from flexure.runner.deferring import DeferringRunner
from flexure.runner.options import RunOptions, parse_price
from flexure.runner.runner import Runner
from flexure.runner.session import Session
from flexure.runner.sync import Interruption
from flexure.runner.tally import Tally
from flexure.store import Store

AnyModel = str | Callable[..., Any] | Model


@dataclass(frozen=True, kw_only=True)
class Watch:
    """How whoever started a run follows it and stops it."""

    notify: Notify = silent
    follow: Callable[[Tally], None] = lambda tally: None
    interruption: Interruption = field(default_factory=Interruption)


@asynccontextmanager
async def open_session(
    model: AnyModel, options: RunOptions, tasks_name: str, watch: Watch, *, in_rounds: bool = False
) -> AsyncIterator[Session]:
    """`in_rounds` says that the caller goes through `run_rounds`, so batch flags can be kept."""
    if not in_rounds:
        options.refuse_rounds()
    settings, template = options.settings(), options.load_template()
    loaded = _load(model, options.base_url, options, watch)
    tally = Tally(_price(loaded, options), options.max_cost)
    if options.max_cost is not None and tally.price is None:
        raise InputError(f"--max-cost needs a price, and {loaded.name} has none known: add --price")
    folder = options.folder(tasks_name, loaded.name)
    async with AsyncExitStack() as stack:
        store = Store(folder, writing=not options.dry_run)
        stack.callback(store.close)
        if options.fresh:
            store.start_afresh()
        _mind_open_batches(store, loaded, options, watch.notify)
        defers = bool(options.batch_flag) and not options.dry_run
        runner = _start(stack, loaded, store, tally, options, watch, defers)
        grading, judge_runner = await stack.enter_async_context(
            open_grading(options, tasks_name, watch, runner)
        )
        watch.follow(tally)
        yield Session(
            runner=runner,
            grading=grading,
            reader=await stack.enter_async_context(Grading()),
            template=template,
            settings=settings,
            options=options,
            folder=folder,
            notify=watch.notify,
            judge=judge_runner,
        ).using(template)
        if options.fresh and not (options.dry_run or runner.stopped or tally.worth_retrying):
            store.finish_afresh()


@asynccontextmanager
async def open_grading(
    options: RunOptions, tasks_name: str, watch: Watch, beside: Runner | None = None
) -> AsyncIterator[tuple[Grading, Runner | None]]:
    """A judge shares the store, the spending cap and the fate of the runner that it is `beside`."""
    if not beside:
        options.refuse_rounds()
    async with AsyncExitStack() as stack:
        given, runner = options.grader, None
        grader = import_function(given) if isinstance(given, str) else given
        if options.judge:
            model = _load(options.judge, options.judge_base_url, options, watch)
            if beside:
                same = (model.name, model.endpoint) == (beside.model.name, beside.model.endpoint)
                known = (same and parse_price(options.price)) or find_price(model)
                price = parse_price(options.judge_price) or known
                tally = beside.tally.sharing_cap(price, "the judge", "--judge-price")
                store = beside.store
            else:
                store, tally = Store(options.folder(tasks_name, model.name)), Tally()
                stack.callback(store.close)
            runner = _start(stack, model, store, tally, options, watch)
            grader = _judge_through(runner, beside)
        yield await stack.enter_async_context(Grading(grader)), runner


def _load(model: AnyModel, base_url: str | None, options: RunOptions, watch: Watch) -> Model:
    return load_model(model, base_url=base_url, timeout=options.timeout, notify=watch.notify)


def _price(model: Model, options: RunOptions) -> Price | None:
    """Also refuses a model that cannot be asked in the way that the options want."""
    price = parse_price(options.price) or find_price(model)
    if options.batch_api:
        batch_api(BatchLines(model))
        return price and Price(*(DISCOUNT * rate for rate in astuple(price)))
    if options.batch_flag and BatchLines(model).is_anthropic:
        raise InputError(f"{options.batch_flag} is for OpenAI's protocol: use --batch-api")
    return price


def _mind_open_batches(store: Store, model: Model, options: RunOptions, notify: Notify) -> None:
    for batch in open_batches(store, model):
        if options.dry_run:
            notify(f"The estimate includes {len(batch.keys):,} calls that are already submitted.")
        elif options.forget_batches:
            store.forget(batch.name)
        elif not options.batch_api:
            raise InputError(
                f"a batch of {len(batch.keys):,} calls is still open for this run folder. Run the "
                f"command that had --batch-api again to fetch it; or {FORGET}"
            )


def _start(
    stack: AsyncExitStack,
    model: Model,
    store: Store,
    tally: Tally,
    options: RunOptions,
    watch: Watch,
    defers: bool = False,
) -> Runner:
    concurrency = options.concurrency or model.concurrency
    kind = DeferringRunner if defers else Runner
    runner = kind(model, store, tally, concurrency=concurrency, dry_run=options.dry_run)
    stack.push_async_callback(model.aclose)
    stack.enter_context(watch.interruption.calling(runner.interrupt))
    return runner


def _judge_through(runner: Runner, beside: Runner | None) -> Grader:
    async def ask(prompt: Prompt) -> Reply | None:
        result = await runner.ask(prompt)
        if beside and runner.stopped:
            beside.stop(type(runner.stopped)(f"the judge: {runner.stopped}"))
        return result.reply

    return judge(ask)
