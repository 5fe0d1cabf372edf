"""Writes the tasks and templates behind the figures in docs/lab.md.

python -m benchmarks.lab_tasks FOLDER
"""

import json
import sys
from pathlib import Path
from random import Random

BARE = {"instruction": "", "label": "", "closing": ""}


def turns(*texts: str) -> list[dict[str, str]]:
    return [{"role": ("user", "assistant")[n % 2], "content": t} for n, t in enumerate(texts)]


def main(folder: Path) -> None:
    rng = Random(0)
    # Each pair comes in one order only, so no held-out question is a trained one reversed.
    pairs = [rng.sample((a, b), 2) for a in range(10, 60) for b in range(10, a)]
    tasks = {
        "first": [(f"{a} or {b}?", a) for a, b in pairs],
        "larger": [(f"{a} or {b}?", max(a, b)) for a, b in pairs],
        "sums": [(f"What is {a} + {b}?", a + b) for a in range(5, 35) for b in range(5, 35)],
    }
    templates = {
        "first": {"system": "Say the first number.", "examples": turns("72 or 95?", "72")},
        "larger": {
            "system": "Say the larger number.",
            "examples": turns("72 or 95?", "95", "81 or 64?", "81"),
        },
        "sums": {"system": "Think step by step."},
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in tasks.items():
        lines = (json.dumps({"question": q, "answer": a, "kind": "number"}) for q, a in rows)
        (folder / f"{name}.jsonl").write_text("\n".join(lines) + "\n")
        (folder / f"{name}.json").write_text(json.dumps(BARE | templates[name]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
