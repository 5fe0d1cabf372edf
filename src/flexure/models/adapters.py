"""Reads a saved PEFT LoRA adapter, without torch."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from flexure.core import InputError
from flexure.core.files import read_json

_CONFIG, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
# Each of these makes the update something other than one scale times B A.
_VARIANTS = (
    "use_dora",
    "rank_pattern",
    "alpha_pattern",
    "fan_in_fan_out",
    "layer_replication",
    "alora_invocation_tokens",
    "use_qalora",
)


@dataclass(frozen=True, kw_only=True)
class Adapter:
    """`digest` changes whenever the weights or the config do."""

    weights: Path
    config: dict[str, Any]
    base: str
    digest: str

    def scale(self) -> float:
        """What multiplies B A. Refuses an adapter that adding this product would misread."""
        config, folder = self.config, self.weights.parent
        variants = [name for name in _VARIANTS if config.get(name)]
        # PiSSA and its like change the base model's weights as they start.
        if config.get("init_lora_weights", True) not in (True, False, "gaussian"):
            variants.append("init_lora_weights")
        if config.get("peft_type") != "LORA" or variants:
            raise InputError(
                f"{folder} is not a plain LoRA adapter ({', '.join(variants) or 'peft_type'}): "
                "merge it with PEFT, and serve the result"
            )
        rank, alpha = config.get("r"), config.get("lora_alpha")
        if not (isinstance(rank, int) and rank > 0 and isinstance(alpha, int | float)):
            raise InputError(f"{folder / _CONFIG} must give r and lora_alpha as numbers")
        return alpha / (math.sqrt(rank) if config.get("use_rslora") else rank)


def is_adapter(name: str) -> bool:
    try:
        return bool(name) and (Path(name).expanduser() / _CONFIG).is_file()
    except (OSError, RuntimeError):  # too long for a path, or in the home of an unknown user
        return False


def read_adapter(folder: Path) -> Adapter:
    folder = folder.expanduser().absolute()
    config = read_json(folder / _CONFIG, "PEFT adapter's config")
    base = config.get("base_model_name_or_path")
    if not base or not isinstance(base, str):
        raise InputError(f"{folder / _CONFIG} does not name its base model")
    try:
        with (folder / _WEIGHTS).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
    except OSError as error:
        raise InputError(f"cannot read {folder / _WEIGHTS}: {error.strerror}") from None
    # PEFT writes its list of modules in any order, and the weights name them anyway.
    digest.update(repr(sorted(i for i in config.items() if i[0] != "target_modules")).encode())
    return Adapter(
        weights=folder / _WEIGHTS, config=config, base=base, digest=digest.hexdigest()[:16]
    )
