"""llama.cpp as a rival: conda-forge's build, on Q8_0 files of Llama and GPT-2 models."""

import contextlib
import ctypes
import http.client
import importlib
import json
import os
import re
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from tools import conda_forge
from tools.bazel import ROOT

NAME = "llama.cpp, Q8_0"
_PR_SET_PDEATHSIG = 1
_START_S = 60


def installed() -> Path | None:
    """The folder of its programs, or None if nothing can install them."""
    prefix = conda_forge.install("llama.cpp", ["llama.cpp=*=cpu*"])
    return prefix and prefix / "bin"


def version(programs: Path) -> str:
    """Its build number."""
    return next(programs.parent.glob("conda-meta/llama.cpp-*.json")).name.split("-")[1]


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


def _command(program: Path, model: Path) -> list[str]:
    return [str(program), "--model", str(model), "--threads", str(len(os.sched_getaffinity(0)))]


class Server(http.client.HTTPConnection):
    """A `llama-server` on a socket file, which ends with this process."""

    def __init__(self, programs: Path, model: Path) -> None:
        super().__init__("localhost")
        self._folder = tempfile.TemporaryDirectory()
        self._address = f"{self._folder.name}/llama.sock"
        options = [
            "--ctx-size",
            "256",
            "--parallel",
            "1",
            "--cache-ram",
            "0",
            "--offline",
            "--log-disable",
        ]
        self._process = subprocess.Popen(
            [*_command(programs / "llama-server", model), *options, "--host", self._address],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            preexec_fn=lambda: ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
        )
        deadline = time.monotonic() + _START_S
        while not Path(self._address).exists() or "error" in self._post("/tokenize", {}):
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError("llama-server did not start.")
            time.sleep(0.1)

    def connect(self) -> None:
        """To the socket file."""
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.connect(self._address)

    def _post(self, path: str, body: dict[str, Any]) -> Any:
        with contextlib.closing(self):
            self.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
            return json.load(self.getresponse())

    def generate(self, prompt: np.ndarray, count: int) -> np.ndarray:
        """The greedy tokens after a prompt, which is computed anew."""
        options = {"samplers": ["top_k"], "top_k": 1, "cache_prompt": False, "ignore_eos": True}
        body = {"prompt": prompt.tolist(), "n_predict": count, "return_tokens": True, **options}
        return np.array(self._post("/completion", body)["tokens"])


def perplexity(programs: Path, model: Path, text: str, window: int, windows: int) -> float:
    """Of the tokens after the middle one in each of the text's first windows."""
    with tempfile.NamedTemporaryFile("w") as file:
        file.write(text)
        file.flush()
        options = f"--file {file.name} --ctx-size {window} --chunks {windows} --no-escape".split()
        command = [*_command(programs / "llama-perplexity", model), *options]
        log = subprocess.run(command, check=True, capture_output=True, text=True)
    return float(re.findall(r"PPL = ([\d.]+)", log.stdout + log.stderr)[-1])
