from pathlib import Path

from flexure.auditing import AuditOptions
from flexure.cli.audit import audit
from flexure.cli.common import CommandLine, ModelName
from flexure.runner import RunOptions

BUNDLED = Path(__file__).parents[1] / "demo"


def demo(
    *,
    model: ModelName = "local/HuggingFaceTB/SmolLM2-360M-Instruct",
    base_url: str | None = None,
    out: Path | None = None,
    limit: int | None = None,
    max_tokens: int | None = None,
    seed: int = 0,
    fresh: bool = False,
    invocation: CommandLine = None,
) -> int:
    """
    Parameters
    ----------
    base_url
        A server for a model other than the embedded one.
    out
        The run folder.
    limit
        Use a seeded sample of this many of the bundled tasks.
    max_tokens
        The most output tokens for one call: 200 for an embedded model, and otherwise no limit.
    seed
        Seeds the sample, the perturbations and the groups.
    fresh
        Ask anew. The stored replies are kept.
    """
    options = AuditOptions(
        probes="uppercase,typos,distractor,compose", sizes="3,6", screen=0, limit=limit
    )
    run = RunOptions(
        template=BUNDLED / "template.json",
        # A model this small can ramble until its context is full.
        max_tokens=200 if max_tokens is None and model.startswith("local/") else max_tokens,
        base_url=base_url,
        out=out,
        seed=seed,
        fresh=fresh,
    )
    return audit(
        BUNDLED / "facts.csv", model=model, options=options, run=run, invocation=invocation
    )
