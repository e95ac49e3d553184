"""Read the metadata that Ultralytics writes into its exports."""

import ast
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from npucore.project.proposals.stated import Stated

_HEADS = ("detect", "segment", "pose", "obb")


def read_ultralytics(metadata: Mapping[str, str]) -> Stated | None:
    """Return what an ONNX file's metadata says, or None if it is not Ultralytics'."""
    size, task = _literal(metadata, "imgsz"), metadata.get("task")
    size = [size] * 2 if isinstance(size, int) else size
    if task not in {*_HEADS, "classify"} or not isinstance(size, list | tuple) or len(size) != 2:
        return None
    geometry: list[dict[str, Any]] = [{"letterbox": list(size)}]
    head: dict[str, Any] = {"task": task}
    if task == "classify":
        geometry = [{"resize": {"short_side": min(size)}}, {"center_crop": list(size)}]
    if task == "pose":
        head["keypoints"] = _literal(metadata, "kpt_shape") or [17, 3]
    arguments, names = (_literal(metadata, key) for key in ("args", "names"))
    if _literal(metadata, "end2end") or (isinstance(arguments, dict) and arguments.get("nms")):
        head["end_to_end"] = True
    return Stated(
        source="Ultralytics' metadata",
        size=(size[0], size[1]),
        geometry=geometry,
        normalize={"std": 255},
        postprocess=[{"yolo": head}] if task in _HEADS else [],
        class_names=list(map(str, names.values())) if isinstance(names, dict) else [],
    )


def _literal(metadata: Mapping[str, str], key: str) -> Any:
    with suppress(KeyError, ValueError, SyntaxError, RecursionError):
        return ast.literal_eval(metadata[key])
    return None
