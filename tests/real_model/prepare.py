"""Downloads a small instruction-tuned model and converts it for llama.cpp, once."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
CACHE = ROOT / ".cache" / "real-model"
CONVERTER = Path(__file__).with_name("to_gguf.py")
# The model's own chat template knows nothing of tools.
TOOL_TEMPLATE = Path(__file__).with_name("tools.jinja")
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GGUF = CACHE / "SmolLM2-135M-Instruct.gguf"

DOWNLOAD = """
import sys, huggingface_hub
huggingface_hub.snapshot_download(
    sys.argv[1], local_dir=sys.argv[2], allow_patterns=["*.safetensors", "*config.json",
    "tokenizer.json", "merges.txt"], ignore_patterns=["*/*"])
"""


def prepared_model():
    """The converter's packages go in an environment of their own, not the project's."""
    if not GGUF.exists():
        python, source = CACHE / "venv" / "bin" / "python", CACHE / "source"
        unfinished = GGUF.with_suffix(".part")
        for command in (
            [sys.executable, "-m", "venv", CACHE / "venv"],
            [python, "-m", "pip", "install", "--quiet", "gguf", "huggingface_hub"],
            [python, "-c", DOWNLOAD, MODEL, source],
            [python, CONVERTER, source, unfinished],
        ):
            subprocess.run(command, check=True, timeout=900)
        unfinished.rename(GGUF)
    return GGUF
