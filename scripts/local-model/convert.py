"""Download a SmolLM2 model and write it as a Q8_0 GGUF file.

usage: convert.py REPOSITORY DOWNLOAD_DIR OUTPUT.gguf
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

Q8_0 = gguf.GGMLQuantizationType.Q8_0

Json = dict[str, Any]
Tensor = NDArray[np.float32]


def read_tensors(path: Path) -> Iterator[tuple[str, Tensor]]:
    """Yield (name, float32 array) for each tensor of a bf16 safetensors file."""
    raw = np.memmap(path, dtype=np.uint8, mode="r")
    body = 8 + int.from_bytes(raw[:8].tobytes(), "little")
    index = json.loads(raw[8:body].tobytes())
    index.pop("__metadata__", None)
    for name, entry in index.items():
        if entry["dtype"] != "BF16":
            sys.exit(f"{name}: expected BF16, found {entry['dtype']}")
        start, end = entry["data_offsets"]
        # A bf16 value is the upper half of a float32.
        bits = raw[body + start : body + end].view("<u2").astype(np.uint32) << 16
        yield name, np.asarray(bits).view(np.float32).reshape(entry["shape"])


def pair_rotary_rows(matrix: Tensor, head_size: int) -> Tensor:
    """Within each head, put row i next to row i + head_size/2, as llama.cpp expects."""
    rows = np.arange(len(matrix))
    within = rows % head_size
    return np.take(matrix, rows - within + within // 2 + within % 2 * (head_size // 2), axis=0)


def add_tokenizer(out: gguf.GGUFWriter, tokenizer: Json, config: Json) -> None:
    vocab = tokenizer["model"]["vocab"]
    tokens = sorted(vocab, key=vocab.get)
    if len(tokens) != config["vocab_size"]:
        sys.exit("the tokenizer and the model disagree on the vocabulary size")
    special = {t["content"] for t in tokenizer["added_tokens"] if t["special"]}
    out.add_tokenizer_model("gpt2")
    out.add_tokenizer_pre("smollm")
    out.add_token_list(tokens)
    out.add_token_types(
        [gguf.TokenType.CONTROL if t in special else gguf.TokenType.NORMAL for t in tokens]
    )
    out.add_token_merges(
        [m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]]
    )
    out.add_bos_token_id(config["bos_token_id"])
    out.add_eos_token_id(config["eos_token_id"])
    out.add_add_bos_token(False)


def main(repository: str, download_dir: str, output: str) -> None:
    def download(name: str) -> Path:
        return Path(hf_hub_download(repository, name, local_dir=download_dir))

    config = json.loads(download("config.json").read_bytes())
    head_size = config["hidden_size"] // config["num_attention_heads"]

    out = gguf.GGUFWriter(output, "llama")
    out.add_name(repository.split("/")[1])
    out.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
    out.add_quantization_version(gguf.GGML_QUANT_VERSION)
    out.add_context_length(config["max_position_embeddings"])
    out.add_embedding_length(config["hidden_size"])
    out.add_feed_forward_length(config["intermediate_size"])
    out.add_block_count(config["num_hidden_layers"])
    out.add_head_count(config["num_attention_heads"])
    out.add_head_count_kv(config["num_key_value_heads"])
    out.add_layer_norm_rms_eps(config["rms_norm_eps"])
    out.add_rope_freq_base(config["rope_theta"])
    out.add_rope_dimension_count(head_size)
    add_tokenizer(out, json.loads(download("tokenizer.json").read_bytes()), config)

    # The embeddings are tied: with no output tensor, llama.cpp reuses the input one.
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for source, values in read_tensors(download("model.safetensors")):
        name = names.get_name(source, try_suffixes=(".weight",))
        if name is None:
            sys.exit(f"{source}: unknown tensor")
        if name.endswith(("attn_q.weight", "attn_k.weight")):
            values = pair_rotary_rows(values, head_size)
        if values.ndim == 1:
            out.add_tensor(name, values)
        else:
            out.add_tensor(name, gguf.quantize(values, Q8_0), raw_dtype=Q8_0)

    out.write_header_to_file()
    out.write_kv_data_to_file()
    out.write_tensors_to_file()
    out.close()


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*sys.argv[1:])
