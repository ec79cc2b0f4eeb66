"""Converts a model of the SmolLM2 family from safetensors to GGUF, which the engine reads."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from numpy.typing import NDArray

from holodeck.messages.errors import BackendInitError

DESCRIPTION_FILES = ("config.json", "tokenizer.json")
_QUANTISED = gguf.GGMLQuantizationType.Q8_0


def check(folder: Path) -> None:
    """Refuse another family, from its small files alone: converted wrongly, it talks nonsense."""
    config, tokenizer = (json.loads((folder / name).read_bytes()) for name in DESCRIPTION_FILES)
    steps = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", ())
    if (
        config.get("model_type") != "llama"
        or config.get("rope_scaling")
        or [step["type"] for step in steps] != ["Digits", "ByteLevel"]
    ):
        raise BackendInitError(
            "only the SmolLM2 family is converted from safetensors. "
            "Name a GGUF repository or file of this model instead"
        )


def convert(folder: Path, target: Path, report: Callable[[int, int], None]) -> None:
    config, tokenizer = (json.loads((folder / name).read_bytes()) for name in DESCRIPTION_FILES)
    writer = gguf.GGUFWriter(target, "llama")
    _describe_network(writer, config)
    _describe_tokenizer(writer, config, tokenizer)

    tensors = [
        tensor
        for shard in sorted(folder.glob("model*.safetensors"))
        for tensor in safetensors.deserialize(shard.read_bytes())  # type: ignore[no-untyped-call]
    ]
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    total = len(tensors)
    while tensors:
        report(total - len(tensors), total)
        name, tensor = tensors.pop()
        weights = _floats(tensor)
        if count := heads.get(name.split(".")[-2]):
            # Transformers rotates the two halves of a head; llama.cpp rotates neighbouring rows.
            halves = weights.reshape(count, 2, -1, weights.shape[1])
            weights = halves.swapaxes(1, 2).reshape(weights.shape)
        kind = _QUANTISED if weights.ndim == 2 else gguf.GGMLQuantizationType.F32
        renamed = names.get_name(name, try_suffixes=(".weight",)) or name
        writer.add_tensor(renamed, gguf.quantize(weights, kind), raw_dtype=kind)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    report(total, total)


def _floats(tensor: dict[str, Any]) -> NDArray[np.float32]:
    raw = np.frombuffer(tensor["data"], np.uint8)
    return gguf.dequantize(raw, gguf.GGMLQuantizationType[tensor["dtype"]]).reshape(tensor["shape"])


def _describe_network(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])


def _describe_tokenizer(
    writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]
) -> None:
    added = {token["id"]: token["content"] for token in tokenizer["added_tokens"]}
    tokens = {number: text for text, number in tokenizer["model"]["vocab"].items()} | added
    numbers = range(config["vocab_size"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([tokens.get(number, f"[PAD{number}]") for number in numbers])
    writer.add_token_types(
        [gguf.TokenType.CONTROL if n in added else gguf.TokenType.NORMAL for n in numbers]
    )
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
