"""Runs Python beside keras-hub: `python -m tools.hub [--pretrained] ARGUMENTS...`.

keras-hub needs an older Keras than TensorFlow brings, so it has an environment of its own. That
takes TensorFlow and the test tools from the current one.
"""

import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tools.bazel import ROOT

# It would also pull in tensorflow-text, and with that another TensorFlow.
_ALONE = ["--no-deps", "keras-hub==0.32.*"]
_BESIDE = ["keras==3.15.*", "kagglehub", "regex", "sentencepiece", "tokenizers"]
# To download models, and to run them elsewhere.
_PRETRAINED = [
    "huggingface_hub",
    "safetensors",
    "transformers",
    "onnxruntime",
    "openvino",
    "ctranslate2",
]


def python(pretrained: bool = False) -> Path:
    """The interpreter, once it has its packages."""
    folder = ROOT / "build/keras-hub"
    program = folder / "bin/python"
    if not program.exists():
        venv.create(folder, with_pip=True)
    own = Path(sysconfig.get_path("purelib", "venv", {"base": str(folder)}))
    (own / "current.pth").write_text(sysconfig.get_path("purelib") + "\n")
    for packages in _ALONE, _BESIDE + (_PRETRAINED if pretrained else []):
        install = [str(program), "-m", "pip", "install", "--quiet", "--no-warn-conflicts"]
        subprocess.run([*install, *packages], check=True)
    return program


if __name__ == "__main__":
    is_pretrained = sys.argv[1] == "--pretrained"
    interpreter = python(is_pretrained)
    os.execv(interpreter, [str(interpreter), *sys.argv[1 + is_pretrained :]])
