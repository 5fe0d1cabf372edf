"""The probes that ask rewritten tasks: reworded, reordered, or in another language."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from flexure.core import Task
from flexure.outputs import output_of
from flexure.perturbations.prose import is_about_form, is_english, prose_words, sentences
from flexure.probes.probe import NEVER_APPLIES, Probe, Study
from flexure.probes.rewriting.rewriter import NOT_ANSWERED, RewriteOptions
from flexure.probes.rewriting.styles import PARAPHRASE, REGISTERS, REORDER, Style, translation


async def _ask_rewrites(study: Study, style: Style) -> None:
    rewriter, name = study.rewriter, style.condition
    texts = [text for task in study.tasks for text in _texts(task).values() if _fits(style, text)]
    obstacle = await rewriter.write(style, texts)
    kept = list(filter(None, (_rewritten(study, style, task) for task in study.tasks)))
    if not kept:
        study.skip(name, obstacle or _why_none(study, name, texts))
    await study.ask(
        [study.session.prompt([task], name, f"probe:{n}") for n in study.repeats for task in kept]
    )


def _texts(task: Task) -> dict[str | None, Task]:
    """Returns the question, and each further variable that is varied as if it were the question."""
    others = {name: replace(task, question=task.values[name]) for name in task.varied[1:]}
    return {None: task} | others


def _fits(style: Style, task: Task) -> bool:
    """Whether the style applies. A question about its own wording cannot be reworded."""
    text = task.question
    if is_about_form(text) or not prose_words(text):
        return False
    if style.change == "language":
        # An answer in words would come in the other language, and be graded in this one.
        return is_english(text) and not output_of(task).is_prose
    return style.change != "order" or len(sentences(text.strip())) > 2


def _rewritten(study: Study, style: Style, task: Task) -> Task | None:
    changed = task
    for variable, text in _texts(task).items():
        if not (rewrite := study.rewriter.look_up(style.condition, text)):
            continue
        if variable is None:
            changed = replace(changed, question=rewrite)
        else:
            changed = replace(changed, fields={**changed.values, variable: rewrite})
    return None if changed is task else changed


def _why_none(study: Study, condition: str, texts: Sequence[Task]) -> str:
    lines = study.rewriter.used.lines.values()
    if not texts:
        return NEVER_APPLIES
    if faults := Counter(line.fault for line in lines if line.condition == condition):
        return f"no rewrite was kept, most often as {faults.most_common(1)[0][0] or 'struck out'}"
    if study.rewriter.cache.is_closed:
        return "the first model's audit kept no rewrite"
    return NOT_ANSWERED


def _probe(
    name: str, description: str, example: str, styles: Callable[[RewriteOptions], list[Style]]
) -> Probe:
    async def run(study: Study) -> None:
        def skip(condition: str, reason: str) -> None:
            """In a run that has stopped, the lack of replies is not the model's fault."""
            stopped = study.session.runner.stopped
            study.skip(condition, "the run stopped first" if stopped else reason)

        for style in styles(study.rewriter.options):
            await _ask_rewrites(replace(study, skip=skip), style)

    return Probe(
        name=name,
        group="rewrites",
        description=description,
        run=run,
        example=lambda: example,
        suits_agents=True,
    )


PARAPHRASING = replace(
    _probe(
        PARAPHRASE.condition,
        "Has a model reword each sentence, and asks the rewrites that keep the meaning. Where the "
        "check of meaning cannot tell decoys from true rewrites, it gives no verdict.",
        "1200 rolls are put into boxes of 8 by a baker. What number of boxes gets filled?",
        lambda options: [PARAPHRASE],
    ),
    group="natural",
)
PROBES = (
    _probe(
        REORDER.condition,
        "Has a model state the facts in another order, rewording them where the order needs it.",
        "Each box holds 8 rolls. A baker packs 1200 rolls. How many boxes does the baker fill?",
        lambda options: [REORDER],
    ),
    _probe(
        "register",
        "Has a model put each question in a casual or a formal register (--register).",
        "so a baker's packing 1200 rolls in boxes of 8. how many boxes is that?",
        lambda options: [REGISTERS[name] for name in options.register],
    ),
    _probe(
        "translate",
        "Has a model translate each question (--language), and checks it by translating back. It "
        "declines a task whose answer is free text.",
        "Un panadero empaca 1200 panecillos en cajas de 8. ¿Cuántas cajas llena?",
        lambda options: list(map(translation, options.language)),
    ),
)
