# /// script
# requires-python = ">=3.11"
# dependencies = ["gguf==0.19.0", "huggingface_hub>=0.30", "numpy>=1.26", "safetensors>=0.4"]
# ///
"""Convert a SmolLM2 checkpoint to a GGUF file that llama-server can load.

Usage: make_gguf.py HF_MODEL OUT.gguf [--type q8_0|f16]

HF_MODEL is a Hugging Face name with an optional @revision, or a local folder. The
converter is deliberately narrow: a Llama-shaped network in one safetensors file, with the
SmolLM byte-level BPE tokenizer. Anything else is refused, because a wrong
conversion still loads and merely produces bad text.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from huggingface_hub import snapshot_download
from numpy.typing import NDArray

Json = dict[str, Any]
Weights = NDArray[np.float32]

NEEDED_FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
FILE_TYPES = {"q8_0": gguf.LlamaFileType.MOSTLY_Q8_0, "f16": gguf.LlamaFileType.MOSTLY_F16}


class UnsupportedModelError(Exception):
    """The checkpoint is outside what this converter can translate faithfully."""


def locate(model: str) -> Path:
    """Return the folder holding the checkpoint, downloading it when given a name."""
    if Path(model).is_dir():
        return Path(model)
    name, _, revision = model.partition("@")
    return Path(snapshot_download(name, revision=revision or None, allow_patterns=NEEDED_FILES))


def read_json(path: Path) -> Json:
    """Parse one of the checkpoint's JSON files."""
    parsed: Json = json.loads(path.read_text(encoding="utf-8"))
    return parsed


def check_supported(config: Json, tokenizer: Json) -> None:
    """Refuse networks and tokenizers that would be converted wrongly."""
    if config.get("model_type") != "llama" or config.get("rope_scaling"):
        raise UnsupportedModelError("expected a Llama network without RoPE scaling")
    steps = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    if [step["type"] for step in steps] != ["Digits", "ByteLevel"]:
        raise UnsupportedModelError("expected the SmolLM pre-tokenizer (Digits, then ByteLevel)")


def add_shape(writer: gguf.GGUFWriter, config: Json) -> None:
    """Record the dimensions of the network."""
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(float(config["rope_theta"]))
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def add_tokenizer(writer: gguf.GGUFWriter, config: Json, tokenizer: Json, settings: Json) -> None:
    """Record the vocabulary, merges, special tokens and chat template."""
    text_of = {index: text for text, index in tokenizer["model"]["vocab"].items()}
    kind_of = {}
    for added in tokenizer["added_tokens"]:
        text_of[added["id"]] = added["content"]
        kind_of[added["id"]] = (
            gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        )
    ids = range(config["vocab_size"])
    if set(text_of) != set(ids):
        raise UnsupportedModelError("the tokenizer and the network disagree about the vocabulary")
    merges = tokenizer["model"]["merges"]

    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([text_of[i] for i in ids])
    writer.add_token_types([kind_of.get(i, gguf.TokenType.NORMAL) for i in ids])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    # The chat template already opens with the start token.
    writer.add_add_bos_token(False)
    if template := settings.get("chat_template"):
        writer.add_chat_template(template)


def to_float32(dtype: str, shape: list[int], data: bytes) -> Weights:
    """Decode raw tensor bytes. NumPy has no bfloat16: it is the top half of a float32."""
    if dtype == "BF16":
        widened = np.frombuffer(data, dtype="<u2").astype(np.uint32) << 16
        return widened.view(np.float32).reshape(shape)
    if dtype not in ("F16", "F32"):
        raise UnsupportedModelError(f"cannot read {dtype} weights")
    values = np.frombuffer(data, dtype="<f2" if dtype == "F16" else "<f4")
    return values.astype(np.float32).reshape(shape)


def pair_rotary_rows(weights: Weights, heads: int) -> Weights:
    """Reorder the rows of a query or key projection for llama.cpp's rotary embedding.

    The checkpoint rotates row i of a head together with row i + size/2, whereas
    llama.cpp rotates neighbours, so each head's two halves are zipped together.
    """
    size = len(weights) // heads
    within_head = [row for i in range(size // 2) for row in (i, i + size // 2)]
    return weights[[head * size + row for head in range(heads) for row in within_head]]


def add_weights(writer: gguf.GGUFWriter, config: Json, path: Path, precision: str) -> None:
    """Rename, reorder and compress every tensor. Norm vectors stay float32."""
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    tensors = safetensors.deserialize(path.read_bytes())
    for source, raw in sorted(tensors):
        name = names.get_name(source, try_suffixes=(".weight",))
        if name is None:
            raise UnsupportedModelError(f"unexpected tensor {source}")
        weights = to_float32(raw["dtype"], raw["shape"], raw["data"])
        if name.endswith("attn_q.weight"):
            weights = pair_rotary_rows(weights, config["num_attention_heads"])
        elif name.endswith("attn_k.weight"):
            weights = pair_rotary_rows(weights, config["num_key_value_heads"])

        if weights.ndim == 1:
            writer.add_tensor(name, weights)
        elif precision == "f16":
            writer.add_tensor(name, weights.astype(np.float16))
        else:
            q8 = gguf.GGMLQuantizationType.Q8_0
            writer.add_tensor(name, gguf.quantize(weights, q8), raw_dtype=q8)


def convert(model: str, out: Path, precision: str) -> None:
    """Write the GGUF file. It appears under its final name only once complete."""
    folder = locate(model)
    config = read_json(folder / "config.json")
    tokenizer = read_json(folder / "tokenizer.json")
    check_supported(config, tokenizer)

    out.parent.mkdir(parents=True, exist_ok=True)
    partial = out.with_name(out.name + ".partial")
    writer = gguf.GGUFWriter(partial, "llama")
    try:
        writer.add_name(Path(model.partition("@")[0]).name)
        writer.add_file_type(FILE_TYPES[precision])
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        add_shape(writer, config)
        add_tokenizer(writer, config, tokenizer, read_json(folder / "tokenizer_config.json"))
        add_weights(writer, config, folder / "model.safetensors", precision)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        partial.replace(out)
    finally:
        writer.close()
        partial.unlink(missing_ok=True)


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser(description="Convert a SmolLM2 checkpoint to GGUF.")
    parser.add_argument("model", metavar="HF_MODEL", help="model name or local folder")
    parser.add_argument("out", metavar="OUT.gguf", type=Path, help="file to write")
    parser.add_argument("--type", choices=FILE_TYPES, default="q8_0", help="default: q8_0")
    args = parser.parse_args()
    try:
        convert(args.model, args.out, args.type)
    except (UnsupportedModelError, OSError) as error:
        parser.exit(1, f"cannot convert {args.model}: {error}\n")
    print(f"wrote {args.out} ({args.out.stat().st_size / 1e6:.0f} MB)")


if __name__ == "__main__":
    main()
