"""Count the kinds of work in a layer, and add them up for a model.

A chip's time is a sum over the kinds, each with a cost for a unit. No chip needs them all, and some
count the same thing in two ways, of which a fit takes the one that suits its chips.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from npucore.contracts.latency import Workload
from npucore.contracts.precision import Precision
from npucore.latency.layers import Layer, Shape

KINDS = {
    "calls": "calls of the accelerator",
    "layers": "nodes that are neither fused nor a mere change of shape",
    "serial_layers": "those of them on the longest chain, which cannot overlap each other",
    "io_bytes": "bytes of the model's inputs and outputs",
    "weight_bytes": "bytes of weights",
    "repeated_weight_bytes": "those of them that an earlier layer has read too",
    "unhidden_weight_bytes": "bytes of weights that load for longer than their layer computes",
    "macs": "multiply-accumulates",
    "padded_macs": "those outside depthwise convolutions, with channels rounded up to 16",
    "thin_taps": "kernel positions of convolutions that read 4 channels or fewer",
    "tile_bytes": "bytes that layers write, in whole tiles of 8 x 8 x 32",
    "norm_elements": "elements in a Softmax, a norm or a Gelu",
    "reorder_bytes": "bytes that are transposed or reshaped",
    "vector_bytes": "bytes in other nodes: arithmetic, pools, copies and conversions",
    "other_bytes": "bytes in all nodes that multiply no matrices",
    "unaligned_bytes": "bytes that are joined or split inside a tile's channels",
}
LAYER_OPS = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul"})
_VIEWS = frozenset({"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
_COPIES = frozenset({"Concat", "Gather", "Pad", "Slice", "Split"})
# The arithmetic of these is not in the size of their tensors.
_UNCOUNTED = frozenset({"Attention", "DFT", "Einsum", "STFT"})
# The nodes of one step that wait for each other, if the layer is unrolled.
CHAIN_OF_A_STEP = {"GRU": 7, "LSTM": 7, "RNN": 3}
_MACS_THAT_HIDE_A_BYTE = 300
_THIN = 4


def work_of(layer: Layer, precision: Precision) -> Counter[str]:
    """Return the amount of each kind of work in one layer."""
    work = Counter[str]()
    if layer.is_fused:
        return work
    width = precision.activation_bits // 8
    written = _elements(layer.outputs)
    sources = zip(layer.inputs, layer.sources, strict=True)
    work["io_bytes"] = width * _elements(shape for shape, source in sources if source is None)
    work["io_bytes"] += width * written if layer.is_output else 0
    if layer.op_type in _VIEWS:
        work["reorder_bytes"] = width * written
        return work
    if layer.steps:
        weight_bytes = math.prod(layer.weights) * precision.weight_bits // 8
        work.update(layers=layer.steps * CHAIN_OF_A_STEP[layer.op_type], weight_bytes=weight_bytes)
        work.update(macs=layer.macs, padded_macs=layer.macs, vector_bytes=width * written)
        return work
    work["layers"] = 1
    if layer.op_type in LAYER_OPS:
        work.update(_products(layer, precision))
        return work
    largest = max(written, _elements(layer.inputs[:1]))
    work["other_bytes"] = width * (written if layer.op_type in _COPIES else largest)
    if layer.op_type.endswith(("Softmax", "Normalization", "Gelu")):
        work["norm_elements"] = largest
    elif layer.op_type == "Transpose":
        work["reorder_bytes"] = width * written
    elif layer.op_type in _COPIES:
        work["vector_bytes"] = width * written
        if any(len(shape) == 4 and shape[1] % 16 for shape in (*layer.inputs, *layer.outputs)):
            work["unaligned_bytes"] = width * written
    else:
        work["vector_bytes"] = width * largest
    return work


def conversion_work(shape: Shape) -> dict[str, int]:
    """Return the work of taking a tensor from one precision to another."""
    moved = 2 * math.prod(shape)
    return {"layers": 1, "serial_layers": 1, "vector_bytes": moved, "other_bytes": moved}


def _products(layer: Layer, precision: Precision) -> dict[str, int]:
    result = layer.outputs[0]
    weight_bytes = math.prod(layer.weights) * precision.weight_bits // 8 if layer.weights else 0
    work = {"macs": layer.macs, "weight_bytes": weight_bytes}
    work["repeated_weight_bytes"] = weight_bytes if layer.repeats_weights else 0
    tiles, padded_macs = math.prod(result), layer.macs
    if layer.op_type == "Conv" and len(layer.weights) > 2 and len(result) > 2:
        channels, taps = layer.weights[1], math.prod(layer.kernel)
        tiles = _padded(result, 32, 8)
        if layer.groups > 1 and channels == 1:
            padded_macs = _padded(result, 16, 1) * taps * 16
        else:
            padded_macs = work["padded_macs"] = _padded(result, 16, 1) * taps * _up(channels, 16)
        if layer.groups == 1 and channels <= _THIN:
            work["thin_taps"] = tiles * taps
    else:
        work["padded_macs"] = layer.macs
    if len(layer.inputs) == 1:
        work["tile_bytes"] = tiles * precision.activation_bits // 8
    work["unhidden_weight_bytes"] = max(0, weight_bytes - padded_macs // _MACS_THAT_HIDE_A_BYTE)
    return work


def _elements(shapes: Iterable[Shape]) -> int:
    return sum(map(math.prod, shapes))


def _up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def _padded(shape: Shape, channels: int, side: int) -> int:
    """Return the elements of a feature map whose channels and last two sides are rounded up."""
    batch, depth, *sides = shape
    tiled = [_up(size, side) for size in sides[-2:]]
    return batch * _up(depth, channels) * math.prod(sides[:-2]) * math.prod(tiled)


def _longest_chain(layers: Sequence[Layer]) -> set[str]:
    """Return the nodes of the longest chain in which each waits for the one before."""
    depth: dict[str | None, int] = {None: 0}
    previous: dict[str, str | None] = {}
    for layer in layers:
        previous[layer.name] = max(layer.sources, key=lambda name: depth.get(name, 0), default=None)
        depth[layer.name] = depth.get(previous[layer.name], 0) + max(layer.steps, 1)
    chain = set()
    name = max(depth, key=depth.__getitem__)
    while name is not None:
        chain.add(name)
        name = previous.get(name)
    return chain


@dataclass(frozen=True)
class Network:
    """A model that the accelerator runs in one call, with each node's precision."""

    layers: Sequence[Layer]
    precisions: Mapping[str, Precision]
    default: Precision
    """The precision of the call itself, and of the nodes that have none."""
    converts_in_layers: bool = False
    """True if the target's layers quantize their own inputs, so that this takes no extra pass."""

    def work_by_layer(self) -> Iterator[tuple[Layer, Precision, Counter[str]]]:
        """Yield each layer's precision and work, with that of converting its inputs."""
        serial = _longest_chain(self.layers)
        for layer in self.layers:
            precision = self.precisions.get(layer.name, self.default)
            work = work_of(layer, precision)
            work["serial_layers"] = work["layers"] if layer.name in serial else 0
            for shape, source in zip(layer.inputs, layer.sources, strict=True):
                if source and self._needs_conversion(source, precision):
                    work.update(conversion_work(shape))
            yield layer, precision, work

    def workload(self) -> Workload:
        """Return the sum of the layers' work."""
        totals: dict[Precision, Counter[str]] = defaultdict(Counter)
        totals[self.default]["calls"] = 1
        for _, precision, work in self.work_by_layer():
            totals[precision].update(work)
        layers = self.layers
        batches = [layer.outputs[0][0] for layer in layers if layer.kernel and layer.outputs[0]]
        return Workload(
            work={precision: dict(+total) for precision, total in totals.items()},
            operators=Counter(layer.op_type for layer in layers),
            batch=min(batches, default=1),
            unsized=tuple(x.name for x in layers if not x.is_sized or x.op_type in _UNCOUNTED),
        )

    def _needs_conversion(self, source: str, wanted: Precision) -> bool:
        given = self.precisions.get(source, self.default)
        is_same = (given.activation_bits, given.is_integer) == (
            wanted.activation_bits,
            wanted.is_integer,
        )
        return not is_same and not self.converts_in_layers


def joined(parts: Sequence[Workload], on_cpu: Sequence[Layer]) -> Workload:
    """Return the work of a split model, given that of the accelerator's parts."""
    totals: dict[Precision, Counter[str]] = defaultdict(Counter)
    operators, cpu_work = Counter[str](), Counter[str]()
    for part in parts:
        operators.update(part.operators)
        for precision, work in part.work.items():
            totals[precision].update(work)
    for layer in on_cpu:
        cpu_work.update(work_of(layer, Precision.FP32))
    return Workload(
        work={precision: dict(total) for precision, total in totals.items()},
        operators=operators,
        batch=max(part.batch for part in parts),
        unsized=tuple(name for part in parts for name in part.unsized),
        cpu_work=dict(+cpu_work),
    )
