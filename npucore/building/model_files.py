"""Copy ONNX files into a bundle. Those of several variants share one file of weights."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from npucore.contracts.artifacts import Quantized
from npucore.contracts.program import SOLE
from npucore.contracts.records import updated

_SHARED_WEIGHTS = "weights.data"


def copy_models(
    models: Mapping[str, Mapping[str, Path]], folder: Path
) -> dict[str, dict[str, Path]]:
    """Copy each variant's files, given by their roles such as "model", and return the copies."""
    from npucore.graph.files import read_onnx, write_onnx
    from npucore.graph.shared_weights import copy_with_shared_weights

    copies: dict[tuple[str, Path], Path] = {}
    for name, files in models.items():
        for role, path in files.items():
            stem = ".".join(filter(None, [name, "" if name and role == "model" else role]))
            copies.setdefault((name, path), folder / f"{stem}.onnx")
    originals = {copy: path for (_, path), copy in copies.items()}
    if SOLE in models:
        for copy, path in originals.items():
            write_onnx(read_onnx(path), copy)
    else:
        copy_with_shared_weights(originals, folder / _SHARED_WEIGHTS)
    return {name: {r: copies[name, p] for r, p in files.items()} for name, files in models.items()}


def copy_quantized(variants: Mapping[str, Quantized], folder: Path) -> dict[str, Quantized]:
    """Put each variant's quantized ONNX and its encodings where a compiler expects them."""
    models = {
        name: {"model": one.model} | ({"simulation": one.simulation} if one.simulation else {})
        for name, one in variants.items()
    }
    paths = {name: {role: m.path for role, m in own.items()} for name, own in models.items()}
    results = {}
    for name, copies in copy_models(paths, folder).items():
        moved = {role: updated(model, path=copies[role]) for role, model in models[name].items()}
        encodings = variants[name].encodings
        if encodings is not None:
            file = ".".join(filter(None, [name, encodings.name]))
            encodings = shutil.copyfile(encodings, folder / file)
        results[name] = updated(variants[name], **moved, encodings=encodings)
    return results
