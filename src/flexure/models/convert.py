"""Converts a SmolLM2 checkpoint from safetensors to Q8_0 GGUF, with numpy alone."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from flexure.core import InputError
from flexure.models.adapters import Adapter

_STORED_AS = {"BF16": "<u2", "F16": "<f2", "F32": "<f4"}


def check_convertible(name: str, config: dict[str, Any]) -> None:
    """Refuses all but the SmolLM family: another model would convert, then talk nonsense."""
    plain_llama = config.get("architectures") == ["LlamaForCausalLM"] and not any(
        config.get(feature) for feature in ("rope_scaling", "attention_bias", "mlp_bias")
    )
    if not plain_llama or config.get("vocab_size") != 49152 or "smollm" not in name.lower():
        kind = ", ".join(config.get("architectures") or ["unknown architecture"])
        raise InputError(
            f"{name} ({kind}) has no GGUF file, and only SmolLM2 can be converted: name a GGUF "
            "repository or file, or serve the model and use openai/NAME with its base URL"
        )


def convert(folder: Path, target: Path, name: str, adapter: Adapter | None = None) -> None:
    """Reads the checkpoint in `folder` and writes `target`, with `adapter` added in."""
    config = _read_json(folder / "config.json")
    check_convertible(name, config)
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_name(name)
    _add_shape(writer, config)
    _add_tokenizer(writer, folder, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q": config["num_attention_heads"], "k": config["num_key_value_heads"]}
    tensors = _tensors(folder / "model.safetensors")
    for source, weights in merged(tensors, adapter) if adapter else tensors:
        known = names.get_name(source, try_suffixes=(".weight",))
        if known is None:
            raise InputError(f"{name} cannot be converted: it has an unfamiliar tensor, {source}")
        if projection := re.search(r"\.([qk])_proj\.", source):
            weights = _interleave(weights, heads[projection[1]])
        if weights.ndim == 1:
            writer.add_tensor(known, weights)
        else:
            kind = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(known, gguf.quantize(weights, kind), raw_dtype=kind)
    try:
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    finally:
        writer.close()


def merged(
    tensors: Iterator[tuple[str, NDArray[np.float32]]], adapter: Adapter
) -> Iterator[tuple[str, NDArray[np.float32]]]:
    """W + scale B A for each weight that the adapter covers. Nothing in it may go unused."""
    scale = np.float32(adapter.scale())
    try:
        factors = dict(_tensors(adapter.weights))
    except (ValueError, KeyError, MemoryError, OverflowError) as error:
        raise InputError(f"{adapter.weights} is damaged ({type(error).__name__})") from None
    for name, weights in tensors:
        stem = f"base_model.model.{name.removesuffix('.weight')}"
        names = f"{stem}.lora_B.weight", f"{stem}.lora_A.weight"
        if all(each in factors for each in names):
            update = factors[names[0]] @ factors[names[1]]
            if update.shape == weights.shape:
                weights = weights + scale * update
                del factors[names[0]], factors[names[1]]
        yield name, weights
    if factors:
        raise InputError(f"{adapter.weights} has {min(factors)}, which {adapter.base} cannot take")


def _read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any]) -> None:
    tokenizer = _read_json(folder / "tokenizer.json")
    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"] if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    # The chat template already opens with that token.
    writer.add_add_bos_token(False)
    if template := _read_json(folder / "tokenizer_config.json").get("chat_template"):
        writer.add_chat_template(template)


def _tensors(path: Path) -> Iterator[tuple[str, NDArray[np.float32]]]:
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        header.pop("__metadata__", None)
        data_start = file.tell()
        for name, entry in header.items():
            start, end = entry["data_offsets"]
            file.seek(data_start + start)
            values = np.frombuffer(file.read(end - start), _STORED_AS[entry["dtype"]])
            if entry["dtype"] == "BF16":
                # numpy has no bfloat16, which is the upper half of a float32.
                values = (values.astype(np.uint32) << 16).view(np.float32)
            yield name, values.astype(np.float32, copy=False).reshape(entry["shape"])


def _interleave(weights: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """llama.cpp rotates neighbouring rows of a head; the checkpoint pairs its two halves."""
    halves = weights.reshape(heads, 2, -1, weights.shape[1])
    return halves.swapaxes(1, 2).reshape(weights.shape)
