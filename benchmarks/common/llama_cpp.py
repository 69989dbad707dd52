"""llama.cpp as a rival, on Q8_0 files of Llama and GPT-2 models.

It runs through its Python binding, which compiles it for this CPU. The build on conda-forge uses
nothing newer than SSE3.
"""

import functools
import importlib
import json
import os
import subprocess
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.common import libraries, workers
from tools.bazel import ROOT

NAME = "llama.cpp, Q8_0"
_MOST_TOKENS = 256


def install() -> None:
    """Into the workers' environment. The first time takes about five minutes."""
    command = [workers.python, "-m", "pip", "install", "--quiet", "gguf", "llama-cpp-python"]
    subprocess.run(command, check=True, env=os.environ | {"CMAKE_ARGS": "-DLLAVA_BUILD=OFF"})


def _describe(writer: Any, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    if config["model_type"] == "gpt2":
        sizes = config["n_positions"], config["n_embd"], 4 * config["n_embd"], config["n_layer"]
        writer.add_head_count(config["n_head"])
        writer.add_layer_norm_eps(config["layer_norm_epsilon"])
    else:
        names = "max_position_embeddings", "hidden_size", "intermediate_size", "num_hidden_layers"
        sizes = tuple(config[each] for each in names)
        writer.add_head_count(config["num_attention_heads"])
        writer.add_head_count_kv(config["num_key_value_heads"])
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        writer.add_rope_freq_base(config["rope_theta"])
    writer.add_context_length(sizes[0])
    writer.add_embedding_length(sizes[1])
    writer.add_feed_forward_length(sizes[2])
    writer.add_block_count(sizes[3])
    words, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2" if config["model_type"] == "gpt2" else "smollm")
    writer.add_token_list(sorted(words, key=words.get))
    writer.add_token_merges([each if isinstance(each, str) else " ".join(each) for each in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def _rearranged(name: str, values: np.ndarray, config: dict[str, Any]) -> np.ndarray:
    if config["model_type"] == "gpt2":  # It stores its kernels as [depth, units].
        return values.T if name.startswith("blk.") else values
    if name.endswith(("attn_q.weight", "attn_k.weight")):  # llama.cpp turns neighbours.
        half = config["hidden_size"] // config["num_attention_heads"] // 2
        return values.reshape(-1, 2, half, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
    return values


def converted(folder: Path) -> Path:
    """The file for a model from Hugging Face. All its matrices but the positions are Q8_0."""
    result = ROOT / "build/gguf" / f"{folder.name}.gguf"
    if result.exists():
        return result
    result.parent.mkdir(parents=True, exist_ok=True)
    importlib.import_module("ml_dtypes")  # For NumPy to know bfloat16.
    gguf, files = map(importlib.import_module, ("gguf", "safetensors.numpy"))
    config, tokenizer = (
        json.loads((folder / f"{each}.json").read_text()) for each in ("config", "tokenizer")
    )
    kind = config["model_type"]
    writer = gguf.GGUFWriter(result.with_suffix(".partial"), kind)
    _describe(writer, config, tokenizer)
    blocks = config.get("n_layer") or config["num_hidden_layers"]
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[kind.upper()], blocks)
    for old, stored in files.load_file(folder / "model.safetensors").items():
        if old.endswith(".attn.bias"):  # GPT-2's causal mask.
            continue
        name = names.get_name(old, try_suffixes=(".weight", ".bias"))
        values = np.ascontiguousarray(_rearranged(name, stored.astype(np.float32), config))
        is_matrix = values.ndim == 2 and not name.startswith("position")
        dtype = gguf.GGMLQuantizationType["Q8_0" if is_matrix else "F32"]
        writer.add_tensor(name, gguf.quants.quantize(values, dtype), raw_dtype=dtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return result.with_suffix(".partial").rename(result)


@functools.cache
def _load(path: Path, keeps_all_logits: bool = False) -> Any:
    threads = len(os.sched_getaffinity(0))
    return libraries.load("llama_cpp").Llama(
        str(path),
        n_ctx=_MOST_TOKENS,
        n_threads=threads,
        n_threads_batch=threads,
        flash_attn=True,
        use_mmap=False,  # So that it gets huge pages, as the others do.
        logits_all=keeps_all_logits,
        verbose=False,
    )


def generate(path: Path, prompt: np.ndarray, count: int) -> np.ndarray:
    """The greedy tokens after a prompt, which is computed anew."""
    model, new, found = _load(path), prompt.tolist(), []
    model.reset()
    for _ in range(count):
        model.eval(new)
        last = libraries.load("llama_cpp").llama_get_logits_ith(model.ctx, -1)
        new = [int(np.ctypeslib.as_array(last, [model.n_vocab()]).argmax())]
        found += new
    return np.array(found)


def log_probabilities(path: Path, ids: np.ndarray) -> np.ndarray:
    """Those of each token but the first."""
    model = _load(path, True)
    model.reset()
    model.eval(ids.tolist())
    return np.asarray(model.logits_to_logprobs(model.scores)[np.arange(len(ids) - 1), ids[1:]])
