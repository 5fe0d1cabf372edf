"""`plan` and `answer` on the real embedded model: labelling under a long shared instruction.

The reviews are generated, so their labels are known; Flexure is not shown them.
Run from the repository root: python -m benchmarks.real_batching
"""

import json
from itertools import product
from pathlib import Path
from random import Random
from statistics import fmean

import flexure

MODEL = "local/HuggingFaceTB/SmolLM2-360M-Instruct"
FOLDER = Path("flexure-runs/real-batching")
INSTRUCTION = """You label customer reviews for a shop that sells household goods.
A review is positive when the customer is pleased with the product or would buy it again.
A review is negative when the product broke, disappointed them, or was sent back.
Judge the product, not the delivery or the packaging. Ignore spelling mistakes.
Do not explain, apologise or repeat the review. There is no neutral label.
The reviews are numbered. Give each one word, positive or negative, on its own numbered line."""
EXAMPLES = [
    ("user", "1. The vase is lovely.\n\n2. The fan died in a week.\n\n3. The mop is useless."),
    ("assistant", "1. positive\n2. negative\n3. negative"),
    ("user", "1. The oven bakes beautifully."),
    ("assistant", "1. positive"),
]
THINGS = "kettle lamp chair blanket toaster mirror clock pillow shelf blender rug iron".split()
OPINIONS = {
    "positive": "is excellent|works perfectly|was worth every penny|is a joy to use|looks great|"
    "exceeded my hopes|is well made|made my day|is the best I have owned|never lets me down",
    "negative": "is awful|broke at once|was a waste of money|is a pain to use|looks cheap|"
    "let me down|is badly made|went straight back|is the worst I have owned|smells terrible",
}


def reviews():
    rows = [
        (f"The {thing} {opinion}.", label)
        for label, opinions in OPINIONS.items()
        for thing, opinion in product(THINGS, opinions.split("|"))
    ]
    return Random(0).sample(rows, len(rows))


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    examples = [{"role": role, "content": content} for role, content in EXAMPLES]
    template = {"system": INSTRUCTION, "examples": examples, "label": "{n}. "}
    (FOLDER / "template.json").write_text(json.dumps(template | {"instruction": "", "closing": ""}))
    options = {"template": FOLDER / "template.json", "max_tokens": 60, "out": FOLDER}
    options |= {"sizes": "3,6", "max_drop": 10}
    texts, labels = zip(*reviews(), strict=True)
    print(plan := flexure.plan(texts, MODEL, limit=60, samples=1, **options), "\n")
    for given in (plan, None):
        print(answers := flexure.answer(texts, MODEL, plan=given, **options))
        right = (each["answer"] == label for each, label in zip(answers, labels, strict=True))
        print(f"Accuracy against the known labels: {fmean(right):.1%}\n")
