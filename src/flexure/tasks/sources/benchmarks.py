"""Public benchmarks, fetched from the Hugging Face hub into its usual cache."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

from flexure.core import InputError, Kind, Notify, StopRun, letter
from flexure.tasks.files import read_file
from flexure.tasks.options import ReadOptions
from flexure.tasks.table import Row

Convert = Callable[[Any], Row | None]


@dataclass(frozen=True)
class Benchmark:
    """`convert` makes a task line of a published row, or declines it."""

    repository: str
    pattern: str
    convert: Convert
    files: int = 1

    def rows(self, notify: Notify) -> Iterator[Row]:
        folder = self._fetch(notify)
        paths = sorted(folder.glob(self.pattern))
        if len(paths) < self.files:
            raise StopRun(
                f"found {len(paths)} of the {self.files} files {self.pattern} of "
                f"{self.repository}: the download is incomplete, or its layout has changed"
            )
        for path in paths:
            for number, row in read_file(path, ReadOptions()).records():
                try:
                    line = self.convert(row)
                except (LookupError, TypeError, ValueError) as error:
                    problem = f"is not laid out as expected ({error!r})"
                    raise InputError(f"{path}, row {number} {problem}") from None
                if line and self.files > 1:
                    subject = path.parent.name
                    yield {"id": f"{subject}/{number}", **line, "subject": subject}
                elif line:
                    yield line

    def _fetch(self, notify: Notify) -> Path:
        try:
            import huggingface_hub
        except ImportError:
            raise InputError(
                f"fetching {self.repository} needs an extra: pip install 'flexure[datasets]'"
            ) from None
        notify(f"Fetching {self.repository}, unless it is cached")
        try:
            # With no connection, this gives what is in the cache.
            folder = huggingface_hub.snapshot_download(
                self.repository, repo_type="dataset", allow_patterns=self.pattern
            )
        except Exception as error:  # the hub's client raises those of its HTTP library
            said = str(error).strip().partition("\n")[0]
            raise StopRun(
                f"cannot fetch {self.repository}: check the connection, and for a gated dataset "
                f"accept its terms and set HF_TOKEN ({type(error).__name__}: {said})"
            ) from error
        return Path(str(folder))


def _plain(question: str, kind: Kind) -> Convert:
    """Other columns stay behind, since some hold the solution or the facts that give it away."""
    return lambda row: {"question": row[question], "answer": row["answer"], "kind": kind}


def _aime(row: Any) -> Row:
    return {"question": row["problem"], "answer": str(int(row["answer"])), "kind": "number"}


def _mmlu_redux(row: Any) -> Row | None:
    if row["error_type"] != "ok":
        return None
    return _choice(row["question"], row["choices"], int(row["answer"]))


def _gpqa(row: Any) -> Row:
    options = [row["Correct Answer"], *(row[f"Incorrect Answer {n}"] for n in (1, 2, 3))]
    # Seeded by the question, so that every run and every model sees the same order.
    order = Random(row["Question"]).sample(range(4), 4)
    return _choice(row["Question"], [options[index] for index in order], order.index(0))


def _choice(question: str, choices: list[str], right: int) -> Row:
    return {"question": question, "choices": choices, "answer": letter(right), "kind": "choice"}


BENCHMARKS = {
    "gsm8k": Benchmark("openai/gsm8k", "main/test*.parquet", _plain("question", "number")),
    "math-500": Benchmark("HuggingFaceH4/MATH-500", "test.jsonl", _plain("problem", "math")),
    "aime-2024": Benchmark("HuggingFaceH4/aime_2024", "data/train*.parquet", _aime),
    "mmlu-redux": Benchmark("edinburgh-dawg/mmlu-redux-2.0", "*/data*.arrow", _mmlu_redux, 57),
    "gpqa-diamond": Benchmark("Idavidrein/gpqa", "gpqa_diamond.csv", _gpqa),
    "strategyqa": Benchmark(
        "ChilleD/StrategyQA", "data/test*.parquet", _plain("question", "yesno")
    ),
}
