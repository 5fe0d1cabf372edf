"""The trainable parts: LoRA adapters over one frozen model, and the critic."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn

from flexure.core import StopRun

LARGEST_GRADIENT = 1.0


def with_adapter(base: Any, rank: int, seed: int) -> Any:
    """The model with a new adapter, which starts out changing nothing."""
    config = LoraConfig(
        r=rank, lora_alpha=2 * rank, target_modules="all-linear", task_type="CAUSAL_LM"
    )
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return get_peft_model(base, config).eval()


def new_critic(width: int, seed: int) -> nn.Module:
    """From the frozen model's last hidden state to a value, which starts at zero."""
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        hidden, value = nn.Linear(width, 128), nn.Linear(128, 1)
    nn.init.zeros_(value.weight)
    nn.init.zeros_(value.bias)
    return nn.Sequential(nn.LayerNorm(width), hidden, nn.GELU(), value, nn.Flatten(-2))


def trainable(model: nn.Module) -> dict[str, nn.Parameter]:
    return {name: each for name, each in model.named_parameters() if each.requires_grad}


def descend(optimiser: torch.optim.Optimizer, loss: Tensor) -> None:
    optimiser.zero_grad()
    torch.autograd.backward(loss)
    for group in optimiser.param_groups:
        if not nn.utils.clip_grad_norm_(group["params"], LARGEST_GRADIENT).isfinite():
            raise StopRun("the gradient is not finite: start again with a lower --learning-rate")
    optimiser.step()


def save_adapter(model: Any, folder: Path) -> None:
    """In PEFT's own format. Its config comes last, so a first save cut short is no adapter."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=folder.parent) as draft:
            model.save_pretrained(draft, selected_adapters=["default"], save_embedding_layers=False)
            for name in ("adapter_model.safetensors", "adapter_config.json"):
                (Path(draft) / name).replace(folder / name)
    except OSError as error:
        raise StopRun(f"cannot write {folder}: {error.strerror}") from error
