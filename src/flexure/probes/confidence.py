"""How sure a model was of an answer, by the log-probabilities of its tokens."""

import math
import re
from dataclasses import replace

from flexure.core import CallError, Prompt, Reply, StopRun
from flexure.models import Model

_LAST_LINE = re.compile(r"^(?:1\. )?([^\n]*\S)\s*\Z", re.MULTILINE)


class OptionalLogprobs(Model):
    """Asks again without log-probabilities where they are refused, which would stop the run."""

    def __init__(self, model: Model) -> None:
        self.name, self.endpoint, self.concurrency = model.name, model.endpoint, model.concurrency
        self.least_thinking_budget = model.least_thinking_budget
        self._model = model
        self._is_refused = False

    async def __call__(self, prompt: Prompt) -> Reply:
        if not prompt.settings.logprobs:
            return await self._model(prompt)
        if not self._is_refused:
            try:
                return await self._model(prompt)
            except (StopRun, CallError) as error:
                # Endpoints word this in many ways. If it was something else, it will recur.
                if isinstance(error, CallError) and error.cause != "rejected":
                    raise
        reply = await self._model(replace(prompt, settings=replace(prompt.settings, logprobs=None)))
        self._is_refused = True
        return reply


def answer_probability(reply: Reply, answer: str) -> float | None:
    """Of the tokens where the answer last stands, or else of the reply's last line."""
    text = "".join(token for token, _ in reply.logprobs or ())
    pattern = rf"(?<![\w.])({re.escape(answer)})(?!\w)(?!\. ?\d)"
    found = list(re.finditer(pattern, text, re.IGNORECASE if len(answer) > 1 else re.NOFLAG))
    if not (match := found[-1] if found else _LAST_LINE.search(text)):
        return None
    (start, end), position, total = match.span(1), 0, 0.0
    for token, logprob in reply.logprobs or ():
        if position < end and position + len(token) > start:
            total += min(0.0, logprob)
        position += len(token)
    return math.exp(total)
