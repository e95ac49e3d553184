"""Each function here puts one text model into a folder, and returns its config keys."""

import csv
import sysconfig
from pathlib import Path

import numpy as np
import transformers
from sources import export, from_hub, from_wheel, save_samples


def minilm(folder: Path, data: Path) -> dict:
    from_hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx", folder)
    return {
        "shapes": {"input_ids": [1, 64]},
        "calibration": str(data / "stsb/calibration.npz"),
        "evaluation": {"path": str(data / "stsb/evaluation.npz"), "limit": 32},
    }


def _with_sentences(name: str, model, output: str, folder: Path, data: Path, dynamo: bool) -> dict:
    tokenizer, splits = transformers.AutoTokenizer.from_pretrained(name), []
    for split, count in (("calibration", 96), ("evaluation", 32)):
        with (data / "stsb" / f"{split}.csv").open(encoding="utf-8") as file:
            sentences = [max(line, key=len) for line in csv.reader(file)][1 : count + 1]
        tokens = tokenizer(sentences, padding="max_length", max_length=32, truncation=True)
        keys = ("input_ids", "attention_mask")
        splits.append([{key: np.array([tokens[key][at]]) for key in keys} for at in range(count)])
    export(model, splits[0][0], [output], folder, dynamo=dynamo)
    return save_samples(folder, *splits)


def distilbert(folder: Path, data: Path) -> dict:
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    return _with_sentences(name, model, "logits", folder, data, dynamo=True)


def t5_encoder(folder: Path, data: Path) -> dict:
    model = transformers.T5EncoderModel.from_pretrained("google-t5/t5-small")
    return _with_sentences("google-t5/t5-small", model, "last_hidden_state", folder, data, False)


def magika(folder: Path, data: Path) -> dict:
    """A sample is the first and the last kilobyte of a file from this Python's packages."""
    from_wheel("magika==1.0.3", "standard_v3_3/model.onnx", folder)
    by_suffix: dict[str, list[Path]] = {}
    for file in sorted(Path(sysconfig.get_path("purelib")).rglob("*")):
        if file.is_file() and 2048 < file.stat().st_size < 1 << 20:
            by_suffix.setdefault(file.suffix, []).append(file)
    contents = [file.read_bytes() for files in by_suffix.values() for file in files[:4]][:128]
    samples = [{"bytes": np.array([list(raw[:1024] + raw[-1024:])], np.int32)} for raw in contents]
    return save_samples(folder, [s for at, s in enumerate(samples) if at % 4], samples[::4])
