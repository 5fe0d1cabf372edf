from typing import Annotated

from cyclopts import App, Parameter

from flexure.api.lab import train_adapter, try_attention
from flexure.cli.common import Reading, TasksFile, output
from flexure.lab.options import AttentionOptions, IndexOptions, LabOptions, TrainOptions
from flexure.report.lab import print_attention, print_training
from flexure.tasks import ReadOptions

lab = App(name="lab")

Weights = Annotated[
    str,
    Parameter(
        name=("--model", "-m"),
        help="A Hugging Face causal model: local/OWNER/REPOSITORY or local/FOLDER.",
        group="Running the lab's model",
    ),
]
LabRunning = Annotated[LabOptions, Parameter(name="*", group="Running the lab's model")]


@lab.command
def train(
    tasks: TasksFile,
    /,
    *,
    model: Weights,
    options: Annotated[TrainOptions, Parameter(name="*", group="The training")] = TrainOptions(),
    run: LabRunning = LabOptions(),
    read: Reading = ReadOptions(),
) -> None:
    """Train a LoRA adapter with PPO, RTO or DRTO, rewarded by the graders."""
    print_training(output, train_adapter(tasks, model, options, run, read))


@lab.command
def attention(
    tasks: TasksFile,
    /,
    *,
    model: Weights,
    options: Annotated[
        AttentionOptions, Parameter(name="*", group="The experiments")
    ] = AttentionOptions(),
    index: Annotated[IndexOptions, Parameter(name="*", group="CSAttention")] = IndexOptions(),
    run: LabRunning = LabOptions(),
    read: Reading = ReadOptions(),
) -> None:
    """Solve tasks one after another: dense, with scratch work evicted, and with CSAttention."""
    print_attention(output, try_attention(tasks, model, options, index, run, read))
