"""Find the model that a user names: a file, a folder, or a repository on the Hugging Face hub."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from npucore.contracts.errors import InputError, listed

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_FILE_SUFFIXES = {".onnx", ".tflite", ".pt2", ".pb", ".keras", ".h5", ".yaml", ".yml", ".json"}
_USUAL_FILES = ("model.onnx", "onnx/model.onnx")
_SETTINGS = ["config.json", "preprocessor_config.json", "generation_config.json"]
_TEXT_FILES = ["tokenizer*.json", "special_tokens_map.json", "chat_template.jinja"]


def find_model(given: str | os.PathLike[str]) -> Path:
    """Return the model's file or folder. A name on the hub is downloaded first."""
    path, name = Path(given), Path(given).as_posix()
    is_local = path.exists() or path.parent.is_dir() or path.suffix.lower() in _FILE_SUFFIXES
    if _HUB_NAME.fullmatch(name) and not is_local:
        path = _download(name)
    if not path.is_dir() or any(path.glob("*.safetensors")):
        return path
    files = [file.relative_to(path).as_posix() for file in (*path.glob("*"), *path.glob("onnx/*"))]
    return path / (_graph_among(files, str(given)) or "")


def _download(name: str) -> Path:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub

    try:
        files = huggingface_hub.list_repo_files(name)
        is_decoder = "generation_config.json" in files and any(
            file.endswith(".safetensors") for file in files
        )
        graph = None if is_decoder else _graph_among(files, name)
        weights = [graph, f"{graph}?data"] if graph else ["model*.safetensors*", *_TEXT_FILES]
        folder = Path(huggingface_hub.snapshot_download(name, allow_patterns=weights + _SETTINGS))
    except InputError:
        raise
    except Exception as error:  # Its errors share no base but this.
        raise InputError(
            f"{name}: no such file, and the Hugging Face hub did not give it: "
            f"{str(error).strip().splitlines()[0]} Check the name, or download the model yourself."
        ) from error
    return folder / graph if graph else folder


def _graph_among(files: Sequence[str], title: str) -> str | None:
    graphs = sorted(file for file in files if file.lower().endswith((".onnx", ".tflite")))
    usual = [file for file in _USUAL_FILES if file in graphs]
    if len(graphs) > 1 and not usual:
        raise InputError(f"{title}: has several models: {listed(graphs)}. Give the path of one.")
    return next(iter(usual or graphs), None)
