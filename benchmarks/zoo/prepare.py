"""Fill a folder with the zoo: each model, its data and its config.

Run it in an environment with npucore[torch,tensorflow], transformers and timm, on a machine with
espeak-ng. DATA has the folders that docs/results.md lists.

Usage: python benchmarks/zoo/prepare.py DATA ZOO [MODEL ...]
"""

import inspect
import os
import sys
from pathlib import Path

os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

import audio_models
import image_models
import text_models
import yaml

MODELS = {
    name: function
    for module in (image_models, audio_models, text_models)
    for name, function in inspect.getmembers(module, inspect.isfunction)
    if function.__module__ == module.__name__ and not name.startswith("_")
}


def main(data: str, zoo: str, *names: str) -> None:
    for name in names or MODELS:
        folder = Path(zoo, name)
        folder.mkdir(parents=True, exist_ok=True)
        keys = MODELS[name](folder, Path(data).absolute())
        row = {"backend": "qnn"} | keys.pop("row", {})
        config = {"model": "model.onnx", **keys, "backends": [row]}
        text = yaml.safe_dump(config, default_flow_style=None)
        (folder / "npucore.yaml").write_text(text, encoding="utf-8")
        print(f"{name} is ready.", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
