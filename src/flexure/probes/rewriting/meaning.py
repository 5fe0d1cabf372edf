"""Whether a rewrite means what its original does, by the rewriter's word or by entailment."""

from collections.abc import Awaitable, Callable, Sequence

from flexure.core import Message, Task
from flexure.models.entailment import Entailment
from flexure.outputs import output_of
from flexure.runner import Session
from flexure.store import digest_of

TextPair = tuple[str, str]
# For each pair. None is a call with no reply yet.
MeaningCheck = Callable[[Sequence[TextPair]], Awaitable[list[bool | None]]]

LEAST_ENTAILMENT = 0.9
_INSTRUCTION = (
    "Do the two texts give the same facts and ask for the same thing? Wording, tone and order do "
    "not count. Do not solve them. Reply with yes or no only."
)
_EXAMPLES = (
    (("Leo gives Mia 4 pens.", "Mia hands Leo 4 pens."), "No"),
    (("How much did he pay in all?", "What was the total that he spent?"), "Yes"),
)
# These keep every number and name, as do the changes of meaning that the rules let through.
DECOYS = (
    ("Ann lends Bob 7 books.", "Ann borrows 7 books from Bob."),
    ("How many apples are left?", "How many apples were eaten?"),
    ("The price rises by $5.", "The price rises to $5."),
    ("Tom is 3 years older than Sue.", "Sue is 3 years older than Tom."),
    ("The trip takes 2 hours.", "The journey lasts 2 days."),
    ("Please cancel my order.", "Kindly confirm my order."),
)
_YES_OR_NO = Task(id="", question="", kind="yesno")


def question_about(pair: TextPair) -> tuple[Message, ...]:
    def shown(texts: TextPair) -> Message:
        return Message("user", "First: {}\nSecond: {}\nThe same?".format(*texts))

    turns = [Message("system", _INSTRUCTION)]
    for example, verdict in _EXAMPLES:
        turns += shown(example), Message("assistant", verdict)
    return (*turns, shown(pair))


def says_yes(text: str) -> bool:
    return output_of(_YES_OR_NO).read(_YES_OR_NO, text) == "yes"


def by_entailment(model: Entailment, session: Session) -> MeaningCheck:
    """Each text must follow from the other. Scores are stored, so a rerun loads no weights."""
    runner = session.runner

    async def follows(premise: str, hypothesis: str) -> bool | None:
        name = f"entailment/{digest_of([model.name, premise, hypothesis])}"
        if (score := runner.store.document(name)) is None:
            if runner.dry_run or runner.stopped:
                return None
            runner.store.save(name, score := await model.probability(premise, hypothesis))
        return bool(score >= LEAST_ENTAILMENT)

    async def check(pairs: Sequence[TextPair]) -> list[bool | None]:
        return [
            await follows(second, first) and await follows(first, second) for first, second in pairs
        ]

    return check
