"""Searches for a more robust prompt, with separate tasks to learn from, choose and confirm.

The original's failures on the learning tasks give the examples and the proposals. Candidates race
on the choosing tasks, where the finalist that is best on average is also combined with any that
clearly beats it under one probe. The leader then meets the original on the confirming tasks.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from difflib import unified_diff
from pathlib import Path
from random import Random
from statistics import fmean
from typing import Annotated, Any, NamedTuple

from flexure.auditing.audit import OpenTarget
from flexure.auditing.episodes import forecast
from flexure.auditing.explaining.causes import causes_in
from flexure.auditing.hardening.candidates import (
    Candidate,
    adding,
    built_in,
    combined,
    from_examples,
    own,
)
from flexure.auditing.hardening.evaluation import (
    AS_GIVEN,
    ORIGINAL,
    Evaluation,
    Evaluator,
    Variant,
    Variants,
    in_stages,
)
from flexure.auditing.hardening.proposals import propose
from flexure.auditing.options import AuditOptions
from flexure.core import InputError, Message, StopRun, Task
from flexure.core.files import write_json, write_text
from flexure.core.messages import SYSTEM_ROLES, with_system_words
from flexure.formats import Cause, Hardening
from flexure.options import (
    Amount,
    Count,
    CountOrZero,
    Counts,
    Function,
    ProbeNames,
    items_of,
    parsed_by,
    unparsed,
)
from flexure.perturbations import perturb_all
from flexure.probes import Probe, choose_probes
from flexure.probes.catalogue import Subject
from flexure.probes.traces import with_step_edited
from flexure.prompts import Template, state_task
from flexure.runner import (
    AnyModel,
    Done,
    Purpose,
    RewriterChoice,
    RunOptions,
    Session,
    Watch,
    open_rewriter,
    open_session,
)
from flexure.runner.opening import require_filled
from flexure.stats import Paired
from flexure.stats.fits import Objective
from flexure.tasks import TaskSet, sample_tasks

FORMAT = 1
FEWEST_TASKS = 8
# The share of the first half that examples and proposals come from, and the most tasks that do.
LEARNING_SHARE, MOST_LEARNING = 0.4, 60
# Candidates this close in robust accuracy count as equal, and the cheaper one wins.
TIE = 0.01
# What a candidate must add under some variant to be worth combining with others.
WORTH_COMBINING = 0.05
# No prompt helps with a drop of which the best wins back less than this share.
LEAST_MENDED = 0.25
USUAL_PROPOSALS = 3
# Stands for a row's own text where a prompt is shown.
ANY_ROW = "<the row>"


def _candidates(given: Any) -> tuple[Any, ...]:
    """A text names files. A list holds paths, prompts as text, or a template's fields."""
    items = items_of(given)
    return tuple(map(Path, items) if isinstance(given, str) else items)


@dataclass(frozen=True, kw_only=True)
class HardenOptions(RewriterChoice):
    """What to try, and against what.

    Parameters
    ----------
    agent
        Harden the system prompt of an agent: a command or module:function, as for an audit.
    max_steps
        The most model calls in one of an agent's episodes.
    candidates
        Files of your own prompts, separated by commas: text (parted by --- lines) or JSON.
    only_own
        Leave out the built-in candidates, the examples and, unless --proposals is given, a model's.
    examples
        The most of your rows that a candidate shows as worked examples. 0 shows none.
    probes
        The perturbations to withstand, separated by commas; compose may be among them. By default
        uppercase, typos and distractor, or for an agent or traces the quick suite.
    sizes
        The sizes for compose.
    objective
        How the variants are weighted: kl or chi2 (towards the worst, by --rho), or worst alone.
    rho
        How far the weights may stray from even ones.
    limit
        Use a seeded sample of this many tasks.
    proposals
        How many prompts a model proposes from the original's failures (3 if not given).
    samples
        How many times each task is asked under each variant.
    """

    agent: Annotated[Function | None, unparsed("COMMAND")] = None
    max_steps: Count = AuditOptions.max_steps
    candidates: Annotated[tuple[Any, ...], parsed_by(_candidates), unparsed("FILE,FILE")] = ()
    only_own: bool = False
    examples: CountOrZero = 16
    probes: ProbeNames = ()
    sizes: Counts = (6,)
    objective: Objective = "kl"
    rho: Amount = 0.5
    limit: Count | None = None
    proposals: CountOrZero | None = None
    samples: Count = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.only_own and not self.candidates:
            raise InputError("--only-own needs --candidates")

    @property
    def proposal_count(self) -> int:
        if self.proposals is None:
            return 0 if self.only_own else USUAL_PROPOSALS
        return self.proposals

    @property
    def example_count(self) -> int:
        return 0 if self.only_own or self.agent is not None else self.examples


async def run_harden(
    source: TaskSet,
    model: AnyModel,
    options: HardenOptions,
    run: RunOptions,
    watch: Watch,
    open_target: OpenTarget = nullcontext,
) -> Done[Hardening]:
    """`open_target` puts another target, such as an agent, in the model's place."""
    async with (
        open_session(model, run, source, watch, Purpose("harden")) as on_model,
        open_target(on_model) as session,
        open_rewriter(session, options, watch) as rewriter,
    ):
        split = _split(source.without_empty(), options, session)
        session.grading.require_comparable(split.choosing)
        learning, choosing, confirming = _variants(split, options, session, source.is_trace)
        original, row = session.template, split.choosing[0]
        given = own(options.candidates, original, row)
        for candidate in given.values():
            require_filled(candidate.change(original), source)
        if not options.only_own:
            shared = any(each.size > 1 for each in choosing.values())
            given |= built_in(original, row, choosing, shared)
        evaluator = Evaluator(session, options.samples, options.objective, options.rho)
        search = _Search(evaluator, rewriter, options, given, learning, choosing, confirming)
        if run.dry_run:
            return await search.estimate()
        try:
            winner, summary = await session.on_one_model(search.run)
        except StopRun as error:
            session.runner.stop(error)
        if session.runner.stopped:
            return session.done(None)
        summary |= {"source": source.name, "this_run": session.runner.tally.to_json()}
        return session.done(_write(session.folder, winner, summary))


def _write(folder: Path, winner: Template, summary: dict[str, Any]) -> Hardening:
    summary["template"] = winner.to_json()
    if winner.lone_format.is_whole:
        write_json(folder / "hardened.json", winner.to_file())
        summary |= {"template": winner.words_to_json(), "hardened": "hardened.json"}
    if summary["diff"]:
        write_text(folder / "hardened.diff", summary["diff"])
    else:  # An earlier winner's would pass for this one's.
        (folder / "hardened.diff").unlink(missing_ok=True)
    write_json(folder / "prompt.json", summary)
    return Hardening(**summary)


@dataclass(frozen=True)
class _Search:
    """A hardening that is under way. `given` holds the candidates that no task suggests."""

    evaluator: Evaluator
    rewriter: Session
    options: HardenOptions
    given: Mapping[str, Candidate]
    learning: Variants
    choosing: Variants
    confirming: Variants

    @property
    def session(self) -> Session:
        return self.evaluator.session

    @property
    def row(self) -> Task:
        return self.choosing[AS_GIVEN].tasks[0]

    async def estimate(self) -> Done[Hardening]:
        learnt = await self.evaluator.evaluate(self.session.template, self.learning)
        for template in self._templates({**self.given, **self._examples(learnt)}).values():
            await self.evaluator.evaluate(template, *in_stages(self.choosing))
        notes = [
            "That is with no candidate dropped early, as most are. A combination of the best may "
            "be tried too, and the leader and the original are then asked on "
            f"{len(self.confirming[AS_GIVEN].tasks):,} more tasks."
        ]
        if count := self.options.proposal_count:
            notes.append(f"Up to {count} proposals come on top, and the calls to find causes.")
        done = self.session.estimate(*notes)
        if done.estimate and self.session.template.is_agent:
            done.estimate.update(forecast(self.session, self.options.max_steps))
        return done

    async def run(self) -> tuple[Template, dict[str, Any]]:
        """The winning prompt, and the summary."""
        session, original = self.session, self.session.template
        learnt = await self.evaluator.evaluate(original, self.learning)
        causes, advice = await self._proposals(learnt)
        proposed = {name: Candidate(adding(words, self.row)) for name, words in advice.items()}
        # Examples come last, so that a combination writes them in the form of its own prompt.
        candidates = {**self.given, **proposed, **self._examples(learnt)}
        finalists, dropped = await self._choose(candidates)

        ranking = _rows(session, finalists, finalists[ORIGINAL])
        ranking.sort(key=lambda row: -row["robust"])
        leader, winner, confirmation = _leader(ranking), ORIGINAL, None
        templates = self._templates(candidates)
        if leader != ORIGINAL:
            confirmation = await self._confirm(leader, templates[leader], finalists[ORIGINAL])
            if confirmation["interval"][0] > 0 and not confirmation["rows"][1]["refused"]:
                winner = leader
        ranking += [row | {"dropped": True} for row in _rows(session, dropped, finalists[ORIGINAL])]
        before, after = (
            _shown(templates[name], self.row, finalists[ORIGINAL]) for name in (ORIGINAL, winner)
        )
        diff = unified_diff(before.split("\n"), after.split("\n"), ORIGINAL, winner, lineterm="")
        return templates[winner], {
            "format": FORMAT,
            "model": session.runner.model.name,
            "agent": original.to_json().get("agent"),
            "winner": winner,
            "leader": leader,
            "diff": "".join(f"{line}\n" for line in diff),
            "add_to_system": templates[winner].add_to_system or None,
            "examples": [] if winner == ORIGINAL else list(candidates[winner].examples),
            "objective": self.options.objective,
            "rho": self.options.rho,
            "learning_tasks": len(learnt.tasks),
            "tasks": len(finalists[ORIGINAL].tasks),
            "ranking": ranking,
            "confirmation": confirmation,
            "unmended": _unmended(finalists | dropped, confirmation),
            "causes": [each.to_json() for each in causes],
            "proposals": advice,
        }

    def _templates(self, candidates: Mapping[str, Candidate]) -> dict[str, Template]:
        original = self.session.template
        changed = {name: each.change(original) for name, each in candidates.items()}
        return {ORIGINAL: original, **changed}

    def _examples(self, learnt: Evaluation) -> dict[str, Candidate]:
        count, seed = self.options.example_count, self.session.options.seed
        return from_examples(self.session.template, learnt, count, seed)

    async def _proposals(self, learnt: Evaluation) -> tuple[list[Cause], dict[str, str]]:
        session, count = self.session, self.options.proposal_count
        if not (count and learnt.tasks):
            return [], {}
        causes = []
        if not session.template.is_agent:
            causes = await causes_in(session, self.learning[AS_GIVEN].tasks, learnt.episodes)
        prompt = _shown(session.template, self.learning[AS_GIVEN].tasks[0], learnt)
        return causes, await propose(self.rewriter, prompt, learnt, causes, count)

    async def _choose(
        self, candidates: dict[str, Candidate]
    ) -> tuple[dict[str, Evaluation], dict[str, Evaluation]]:
        """The finalists and the dropped. A combination of finalists joins `candidates`."""
        stages = in_stages(self.choosing)
        finalists, dropped = await self.evaluator.race(self._templates(candidates), stages)
        if len(parts := _complementary(_on_shared_tasks(finalists), candidates)) > 1:
            name = " + ".join(parts)
            candidates[name] = combined([candidates[each] for each in parts])
            template = candidates[name].change(self.session.template)
            finalists[name] = await self.evaluator.evaluate(template, *stages)
        finalists = _on_shared_tasks(self.evaluator.answered(finalists))
        scored = {name: each.on(finalists[ORIGINAL].tasks) for name, each in dropped.items()}
        return finalists, {name: each for name, each in scored.items() if each.tasks}

    async def _confirm(self, leader: str, template: Template, chosen: Evaluation) -> dict[str, Any]:
        """Sets the leader against the original, which did as `chosen` on the choosing tasks."""
        both = {ORIGINAL: self.session.template, leader: template}
        tried = {name: await self.evaluator.evaluate(both[name], self.confirming) for name in both}
        before, after = (tried := _on_shared_tasks(tried)).values()
        # Both sets of weights lean against the leader, so that noise cannot make it win.
        gain = Paired((before.weighted(chosen.weights), after.weighted(after.weights))).change
        changes = {name: after.change_from(before, name) for name in before.variants}
        return {
            "tasks": len(before.tasks),
            "gain": gain.value,
            "interval": gain.interval(),
            "changes": {
                name: {"change": change.value, "interval": change.interval()}
                for name, change in changes.items()
            },
            "rows": _rows(self.session, tried, before),
        }


def _on_shared_tasks(tried: Mapping[str, Evaluation]) -> dict[str, Evaluation]:
    """On the tasks that were graded everywhere. One whose call failed leaves every side."""
    tasks = list(set.intersection(*(set(each.tasks) for each in tried.values())))
    if len(tasks) < FEWEST_TASKS / 2:
        raise StopRun(f"only {len(tasks)} tasks could be graded under every candidate")
    return {name: each.on(tasks) for name, each in tried.items()}


def _complementary(
    finalists: Mapping[str, Evaluation], candidates: Mapping[str, Candidate]
) -> list[str]:
    """The best on average, and for each variant one that does clearly better there than those."""
    original = finalists[ORIGINAL]
    levels = {
        name: each.accuracies for name, each in finalists.items() if not each.loses_plain(original)
    }
    chosen = [max(levels, key=lambda name: fmean(levels[name].values()))]
    for variant in original.variants[1:]:
        # Two sets of examples hold the same rows.
        has_examples = any(candidates[name].examples for name in chosen if name != ORIGINAL)
        others = [
            n for n in candidates if n in levels and not (has_examples and candidates[n].examples)
        ]
        best = max([*chosen, *others], key=lambda name: levels[name][variant])
        so_far = max(levels[name][variant] for name in (ORIGINAL, *chosen))
        if levels[best][variant] > so_far + WORTH_COMBINING:
            chosen.append(best)
    return [name for name in candidates if name in chosen]


def _rows(
    session: Session, tried: Mapping[str, Evaluation], original: Evaluation
) -> list[dict[str, Any]]:
    """Each candidate's figures, and whether it is refused for its loss on the tasks as given."""
    return [
        {
            "name": name,
            **evaluation.to_json(session),
            "plain_change": evaluation.change_from(original, AS_GIVEN).value,
            "refused": evaluation.loses_plain(original),
            "dropped": False,
        }
        for name, evaluation in tried.items()
    ]


def _leader(ranking: Sequence[Mapping[str, Any]]) -> str:
    """Of the best that are not refused: the original, or else the cheapest."""
    allowed = [row for row in ranking if not row["refused"]]
    close = [row for row in allowed if row["robust"] >= allowed[0]["robust"] - TIE]
    if any(row["name"] == ORIGINAL for row in close):
        return ORIGINAL
    cheapest = min(close, key=lambda row: row["cost_per_correct"] or row["tokens_per_correct"] or 0)
    return str(cheapest["name"])


def _unmended(
    tried: Mapping[str, Evaluation], confirmation: Mapping[str, Any] | None
) -> list[dict[str, Any]]:
    """The variants that clearly break the original, and of whose drop no candidate mends much."""
    original, found = tried[ORIGINAL], []
    for variant in original.variants[1:]:
        drop = original.scores.against(AS_GIVEN, [variant]).change
        gain = max(each.change_from(original, variant).value for each in tried.values())
        is_confirmed = confirmation and confirmation["changes"][variant]["interval"][0] > 0
        if drop.interval()[1] < 0 and gain < -LEAST_MENDED * drop.value and not is_confirmed:
            found.append({"name": variant, "change": drop.value, "best_gain": gain})
    return found


def _shown(template: Template, row: Task, original: Evaluation) -> str:
    """The prompt as text. An agent's own system prompt is read from the original's episodes."""
    if template.is_agent:
        ended = (each.transcript for each in original.episodes if each.transcript)
        seen = next((each.turns for each in ended if each.steps), [])
        turns = tuple(turn for turn in seen if turn.role in SYSTEM_ROLES)
        if template.add_to_system:
            turns = with_system_words(turns, template.add_to_system)
    else:
        system = [turn for turn in row.messages if turn.role in SYSTEM_ROLES]
        messages = row.messages and (*system, Message("user", ANY_ROW))
        turns = template.render([replace(row.saying(ANY_ROW), choices=(), messages=messages)])
    lines = [f"{turn.role}: {turn.content}" for turn in turns]
    lines += [f"(For a vote, it is asked once after {words!r}.)" for words in template.votes]
    if template.alone:
        lines.append("(No other task shares the prompt.)")
    return "\n".join(lines)


class _Split(NamedTuple):
    learning: list[Task]
    choosing: list[Task]
    confirming: list[Task]


def _split(source: TaskSet, options: HardenOptions, session: Session) -> _Split:
    """Half of the tasks confirm. The steps of one conversation all go to the same part."""
    gradable = (task for task in source if task.answers or session.grading.is_own)
    # A copy of a question in two parts would let one of them judge itself.
    distinct = {state_task(task): task for task in gradable}.values()
    by_episode = defaultdict(list)
    for number, task in enumerate(sample_tasks(distinct, options.limit, session.options.seed)):
        by_episode[task.episode or number].append(task)
    if len(clusters := list(by_episode.values())) < FEWEST_TASKS:
        raise InputError(
            f"harden needs at least {FEWEST_TASKS} different tasks or conversations with "
            f"references, or with --grader or --judge, and has {len(clusters)}"
        )
    rng = Random(session.options.seed)
    rng.shuffle(clusters)
    first, count = clusters[0::2], 0
    if options.example_count or options.proposal_count:
        if len(first) >= FEWEST_TASKS:
            count = min(MOST_LEARNING, int(LEARNING_SHARE * len(first)))
        else:
            session.notify("There are too few tasks to spare any for examples or proposals.")
    parts = first[:count], first[count:], clusters[1::2]
    split = _Split(*([task for cluster in part for task in cluster] for part in parts))
    # The first stage of the choice should not be the steps of a single conversation.
    rng.shuffle(split.choosing)
    return split


def can_harden_against(probe: Probe) -> bool:
    return bool(probe.perturbation or probe.intercepting) or probe.name == "compose"


def _variants(
    split: _Split, options: HardenOptions, session: Session, is_trace: bool
) -> list[Variants]:
    """For each part, its tasks as given and under each of the probes that apply."""
    subject: Subject = "questions" if options.probes else "application"
    if session.template.is_agent or is_trace:
        subject = "trace" if is_trace else "agent"
    probes = choose_probes(options.probes or ["quick"], subject)
    probes = [each for each in probes if options.probes or can_harden_against(each)]
    parts, left_out = [{AS_GIVEN: Variant(tasks)} for tasks in split], []
    for probe in probes:
        learning, choosing, confirming = (_under(probe, each, options, session) for each in split)
        if not (choosing and confirming):
            left_out.append(probe.name)
            continue
        learning = learning or dict.fromkeys(choosing, Variant(split.learning))
        for part, added in zip(parts, (learning, choosing, confirming), strict=True):
            part.update(added)
    if len(parts[0]) == 1:
        raise InputError(
            "--probes must name a perturbation that changes these tasks' text or an agent's tool "
            f"results, or compose; {', '.join(left_out)} cannot be hardened against here"
        )
    if left_out:
        session.notify(f"Left out, since they edit no text of these tasks: {', '.join(left_out)}.")
    return list(parts)


def _under(
    probe: Probe, tasks: Sequence[Task], options: HardenOptions, session: Session
) -> dict[str, Variant]:
    """The probe's variants of these tasks; none where it does not apply."""
    template = session.template
    if not tasks or (template.is_agent and not probe.suits_agents):
        return {}
    if probe.name == "compose" and all(map(template.can_batch, tasks)):
        return {f"compose:{size}": Variant(tasks, size) for size in options.sizes}
    if probe.intercepting and template.is_agent:
        return {probe.name: Variant(tasks, intercepting=probe.intercepting)}
    if probe.step_edits:
        seed = f"{session.options.seed}/{probe.name}"
        steps = [with_step_edited(task, probe.step_edits, seed) for task in tasks]
        return {probe.name: Variant(steps)} if steps != tasks else {}
    if not probe.perturbation:
        return {}
    changed = perturb_all(probe.name, probe.perturbation(tasks), tasks, session.options.seed)
    by_id = {each.task.id: each for each in changed}
    asked = [by_id[task.id].task if task.id in by_id else task for task in tasks]
    edits = {id: each.edits for id, each in by_id.items()}
    return {probe.name: Variant(asked, edits=edits)} if edits else {}
