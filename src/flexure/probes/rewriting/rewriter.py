"""Gets the rewrites of a run: from the book, or else written, checked and tried again."""

import asyncio
from collections.abc import Sequence
from typing import Any

from flexure.core import Message, Prompt, Reply, Task, Usage
from flexure.models.entailment import Entailment
from flexure.probes.rewriting import meaning, rules
from flexure.probes.rewriting.book import Book, Rewrite
from flexure.probes.rewriting.draft import Piece, RewriteDraft
from flexure.probes.rewriting.languages import is_in
from flexure.probes.rewriting.options import USUAL_ATTEMPTS, RewriteOptions
from flexure.probes.rewriting.styles import BACK, Style
from flexure.runner import Session
from flexure.runner.tally import Spend

OTHER_MEANING = "it fails the check of meaning"
GULLIBLE = (
    "the rewriter calls different texts the same, so cannot check a rewrite: give --entailment, "
    "or a stronger --rewriter"
)
# Stands for the reply to a call that would only fail again.
_NOTHING = Reply(text="")


class Rewriter:
    """Its calls are no trials of the model under test, even where that model is the writer."""

    def __init__(
        self, session: Session, writing: Session, options: RewriteOptions, book: Book
    ) -> None:
        self.options, self.book = options, book
        # The lines that this run's tasks have, of all that the book holds.
        self.used = Book()
        self._writing, self._runner, self._progress = writing, writing.runner, session.runner.tally
        # Work in rounds runs a probe many times, and each time it must ask the same.
        self._given = set(book.lines)
        self._usages: dict[str, Usage] = {}
        self._is_guessing = False
        self._check: meaning.MeaningCheck = self._by_own_word
        if options.entailment:
            self._check = meaning.by_entailment(Entailment(options.entailment), session)
        # One kind at a time, so that a server keeps its examples cached.
        self._turn = asyncio.Lock()

    def bill(self) -> dict[str, Any] | None:
        spend = Spend.of(self._runner.tally.price, self._usages.values())
        return spend.to_json() | {"model": self._runner.model.name} if spend.calls else None

    def dry_run_notes(self) -> list[str]:
        note = "That is if every rewrite is kept at its first attempt."
        return [note] if self._is_guessing else []

    def missing(self, condition: str, tasks: Sequence[Task]) -> list[Task]:
        """Those whose question this run is to rewrite."""
        if self.book.is_closed:
            return []
        return [task for task in tasks if (condition, task.question) not in self._given]

    def settle(self, condition: str, text: str, rewrite: str, fault: str | None) -> None:
        kept, name = None if fault else rewrite, self._runner.model.name
        line = Rewrite(condition=condition, original=text, rewrite=kept, fault=fault, rewriter=name)
        self.book.add([line])

    def look_up(self, condition: str, task: Task) -> str | None:
        if not (line := self.book.lines.get((condition, task.question))):
            return None
        # The line may come from another row, or a run that protected less.
        if line.rewrite and (fault := rules.lost_protected(task, task.question, line.rewrite)):
            line = line.model_copy(update={"rewrite": None, "fault": fault})
        self.used.add([line])
        return line.rewrite

    async def write(self, style: Style, tasks: Sequence[Task]) -> str | None:
        """Settles a line for each question that it can. Returns why it cannot begin, if so."""
        distinct = {task.question: task for task in self.missing(style.condition, tasks)}
        drafts = [RewriteDraft(task, style.change) for task in distinct.values()]
        async with self._turn:
            if drafts and not self.options.entailment:
                passed = await self._check(meaning.DECOYS)
                if 2 * passed.count(True) >= len(passed):
                    return GULLIBLE
                if None in passed and not self._runner.dry_run:
                    return "the rewriter has not answered"
            for attempt in range(self.options.rewrite_attempts or USUAL_ATTEMPTS):
                await self._attempt(style, [p for each in drafts for p in each.due()], attempt)
        for each in drafts:
            if not each.is_waiting:
                self.settle(style.condition, each.task.question, each.text, each.fault())
            elif self._runner.dry_run:
                self._is_guessing, question = True, each.task.question
                self.settle(style.condition, question, _stand_in(style, question), None)
        return None

    async def _attempt(self, style: Style, pieces: list[Piece], attempt: int) -> None:
        written = await self._rewritten(style, [(each, each.text) for each in pieces], attempt)
        rule = rules.lost_in_translation if style.language else rules.lost_details
        for piece, text in written:
            if not piece.is_waiting:
                piece.fault = rule(piece.task, piece.text, text) or _unchanged(style, piece, text)
        compared = written = [(piece, text) for piece, text in written if not piece.fault]
        if style.language:
            compared = await self._rewritten(BACK, written, 0)
            for piece, back in compared:
                if not piece.is_waiting:
                    piece.fault = rules.lost_details(piece.task, piece.text, back)
        # A text that comes back word for word needs no more checking.
        doubtful = [
            (piece, text)
            for piece, text in compared
            if not piece.fault and (piece.is_waiting or rules.distance(piece.text, text))
        ]
        verdicts = await self._check([(piece.text, text) for piece, text in doubtful])
        for (piece, _), is_same in zip(doubtful, verdicts, strict=True):
            piece.is_waiting |= is_same is None
            piece.fault = None if is_same else OTHER_MEANING
        for piece, text in written:
            if not (piece.fault or piece.is_waiting):
                piece.rewrite = text

    async def _rewritten(
        self, style: Style, sources: list[tuple[Piece, str]], attempt: int
    ) -> list[tuple[Piece, str]]:
        """Leaves out the pieces that get no whole reply, but for a dry run's stand-ins."""
        requests = [(style.messages(text, attempt), len(text) + 40) for _, text in sources]
        replies = await self._ask(f"{style.condition}:rewrite", f"rewrite:{attempt}", requests)
        written = []
        for (piece, source), reply in zip(sources, replies, strict=True):
            piece.fault, piece.is_waiting = None, reply is None
            if reply is None:
                written += [(piece, _stand_in(style, source))] * self._runner.dry_run
            elif reply.stop == "stop" and reply.text.strip():
                written.append((piece, rules.unwrapped(reply.text)))
            else:
                piece.fault = "the rewriter gave no whole reply"
        return written

    async def _by_own_word(self, pairs: Sequence[meaning.TextPair]) -> list[bool | None]:
        requests = [(meaning.question_about(pair), 8) for pair in pairs]
        replies = await self._ask("rewrite:check", "check:0", requests)
        return [meaning.says_yes(reply.text) if reply else None for reply in replies]

    async def _ask(
        self, condition: str, sample: str, requests: list[tuple[tuple[Message, ...], int]]
    ) -> list[Reply | None]:
        """Each request has the tokens that are ample for it. None is a reply that may yet come."""
        runner, progress = self._runner, self._progress

        async def ask(request: tuple[tuple[Message, ...], int]) -> Reply | None:
            messages, ample = request
            settings = self._writing.settings_within(ample)
            call = await runner.ask(
                Prompt(messages=messages, condition=condition, sample=sample, settings=settings)
            )
            progress.done += bool(call.reply or call.failure)
            if call.reply:
                self._usages[call.key] = call.reply.usage
            return _NOTHING if call.failure and call.failure.is_too_long else call.reply

        progress.planned += len(requests)
        return await self._writing.each(ask, requests)


def _stand_in(style: Style, text: str) -> str:
    """For a rewrite that a dry run lacks, so that it counts the calls that would follow."""
    return f"{text} ({style.condition})"


def _unchanged(style: Style, piece: Piece, text: str) -> str | None:
    """Spares a check of meaning. A small change to one sentence may yet add up to a rewrite."""
    if style.language and not is_in(style.language, text):
        return f"it is not in {style.language.title()}"
    if style.change == "wording":
        return None if rules.distance(piece.text, text) > piece.distance else rules.NEAR_COPY
    return rules.too_alike(style.change, piece.text, text)
