"""Ascend's documented arithmetic in plain NumPy, sharing nothing with the product's emulator."""

import graphlib
import re

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

HALF = np.float16
_SIDES = ("top", "bottom", "left", "right")
_AIPP_LIMITS = {
    r"src_image_size_[wh]|crop_size_[wh]": (int, 0, 4096),
    r"load_start_pos_[wh]": (int, 0, 4095),
    r"(left|right|top|bottom)_padding_size": (int, 0, 32),
    r"matrix_r[0-2]c[0-2]": (int, -32768, 32767),
    r"(input_bias_[0-2]|mean_chn_[0-3])": (int, 0, 255),
    r"min_chn_[0-3]": (float, 0, 255),
    r"var_reci_chn_[0-3]|padding_value": (float, -65504, 65504),
}
_AIPP_WORDS = {
    "aipp_mode": {"static"},
    "input_format": {"YUV420SP_U8", "RGB888_U8", "YUV400_U8"},
    **{key: {"true", "false"} for key in ("crop", "padding", "csc_switch", "rbuv_swap_switch")},
}


def read_aipp(text):
    """Raises ValueError for what atc would answer with E10052."""
    keys = {}
    for line in re.fullmatch(r"aipp_op \{\n(.*)\}\n", text, re.DOTALL)[1].splitlines():
        key, value = (part.strip() for part in line.split(":"))
        limit = next((v for rule, v in _AIPP_LIMITS.items() if re.fullmatch(rule, key)), None)
        if value in _AIPP_WORDS.get(key, ()):
            keys[key] = {"true": True, "false": False}.get(value, value)
        elif limit and limit[1] <= limit[0](value) <= limit[2]:
            keys[key] = limit[0](value)
        else:
            raise ValueError(f"{key}: {value}")
    return keys


def aipp_frame_bytes(keys):
    depth = {"YUV420SP_U8": 1.5, "RGB888_U8": 3, "YUV400_U8": 1}[keys["input_format"]]
    return int(keys["src_image_size_h"] * keys["src_image_size_w"] * depth)


def run_aipp(keys, frame):
    """One pixel at a time."""
    height, width = keys["src_image_size_h"], keys["src_image_size_w"]
    data = [int(byte) for byte in frame.reshape(-1)]
    channels = 1 if keys["input_format"] == "YUV400_U8" else 3

    def pixel(y, x):
        if keys["input_format"] == "YUV420SP_U8":
            at = height * width + y // 2 * width + x // 2 * 2
            u, v = data[at : at + 2][:: -1 if keys.get("rbuv_swap_switch") else 1]
            values = [data[y * width + x], u, v]
        else:
            at = (y * width + x) * channels
            values = data[at : at + channels][:: -1 if keys.get("rbuv_swap_switch") else 1]
        if keys.get("csc_switch"):
            centred = [value - keys[f"input_bias_{c}"] for c, value in enumerate(values)]
            sums = [sum(keys[f"matrix_r{r}c{c}"] * centred[c] for c in range(3)) for r in range(3)]
            values = [min(max((total + 128) >> 8, 0), 255) for total in sums]
        return [
            (HALF(value - keys[f"mean_chn_{c}"]) - HALF(keys[f"min_chn_{c}"]))
            * HALF(keys[f"var_reci_chn_{c}"])
            for c, value in enumerate(values)
        ]

    top, left = keys.get("load_start_pos_h", 0), keys.get("load_start_pos_w", 0)
    rows = range(top, top + keys.get("crop_size_h", height))
    columns = range(left, left + keys.get("crop_size_w", width))
    image = np.array([[pixel(y, x) for x in columns] for y in rows], HALF).transpose(2, 0, 1)
    sides = [keys.get(f"{side}_padding_size", 0) for side in _SIDES]
    fill = keys.get("padding_value", 0)
    return np.pad(image, [(0, 0), sides[:2], sides[2:]], constant_values=fill)[None].astype("f4")


def run_deploy(model, feeds):
    """The graph's outputs in order. Integers are held with their offset taken off."""
    known = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer} | dict(feeds)
    makers = {name: at for at, node in enumerate(model.graph.node) for name in node.output}
    needs = {
        at: {makers[name] for name in node.input if name in makers}
        for at, node in enumerate(model.graph.node)
    }
    for at in graphlib.TopologicalSorter(needs).static_order():
        node = model.graph.node[at]
        inputs = [known.get(name) for name in node.input]
        known.update(zip(node.output, _run_node(model, node, inputs), strict=True))
    return [known[output.name] for output in model.graph.output]


def _run_node(model, node, inputs):
    attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    if node.op_type == "AscendQuant":
        offset = attributes["offset"]
        steps = inputs[0].astype(HALF) * HALF(attributes["scale"]) + HALF(offset)
        return [np.clip(np.rint(steps), -128, 127).astype(np.int64) - int(offset)]
    if node.op_type == "AscendDequant":
        scales = (inputs[1] & np.uint64(0xFFFFE000)).astype(np.uint32).view(np.float32)
        scales = scales.reshape(-1, 1, 1) if inputs[0].ndim == 4 and scales.size > 1 else scales
        return [(inputs[0] * scales.astype(np.float64)).astype(HALF).astype(np.float32)]
    if node.op_type == "BatchMultiClassNMS":
        return _nms(inputs[0][0, :, 0], inputs[1][0], **attributes)
    is_layer = any(array is not None and array.dtype == np.int8 for array in inputs)
    inputs = [a.astype(np.float64) for a in inputs] if is_layer else [*map(_as_half, inputs)]
    evaluator = ReferenceEvaluator(node, opsets={"": model.opset_import[0].version})
    results = evaluator.run(None, {n: a for n, a in zip(node.input, inputs, strict=True) if n})
    return [np.rint(r).astype(np.int64) if is_layer else _as_half(r) for r in results]


def _as_half(array):
    is_float = array is not None and array.dtype.kind == "f"
    return array.astype(HALF).astype(np.float32) if is_float else array


def _nms(boxes, scores, score_threshold, iou_threshold, max_size_per_class, max_total_size):
    def iou(a, b):
        shared = np.prod(np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0))
        return shared / (np.prod(a[2:] - a[:2]) + np.prod(b[2:] - b[:2]) - shared)

    found = []
    for kind, column in enumerate(scores.T):
        kept = []
        for at in np.argsort(-column, kind="stable"):
            is_alone = all(iou(boxes[at], boxes[other]) <= iou_threshold for other in kept)
            if column[at] > score_threshold and is_alone:
                kept.append(at)
        found += [[*boxes[at], column[at], kind] for at in kept[:max_size_per_class]]
    found = sorted(found, key=lambda row: -row[4])[:max_total_size]
    rows = np.array([found + [[0] * 6] * (max_total_size - len(found))], np.float32)
    return [rows[..., :4], rows[..., 4], rows[..., 5], np.array([len(found)], np.int32)]
