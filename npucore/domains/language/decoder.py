"""Write a decoder as ONNX, in the forms that NPUs compute well.

The graph takes embeddings, since a table inside would repeat a tied head's weights. It takes a
cache of fixed length, and returns only the new rows. The number of tokens is left open.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from npucore.contracts.tensors import Array
from npucore.domains.language.architecture import Architecture
from npucore.domains.language.checkpoint import Checkpoint
from npucore.domains.language.interface import COSINES, EMBEDDINGS, LOGITS, MASK, NEW, PAST, SINES
from npucore.graph.files import SMALL_BYTES
from npucore.graph.storing import store_onnx

EMBEDDING_TABLE = "model.embed_tokens.weight"
_OPSET = 23  # The first with RMSNormalization. Spelled out, it breaks on real outliers.
_IR_VERSION = 11
_MASKED = -1e9  # The quantizer shrinks this to the least that still masks.
_TOKENS = "tokens"


def make_decoder(model: Architecture, weights: Checkpoint, cache_rows: int) -> ir.Model:
    """Return the decoder. Its large weights are read only as it is written."""
    graph = _Decoder(model, weights, cache_rows).graph()
    return ir.Model(graph, ir_version=_IR_VERSION, producer_name="npucore")


def store_decoder(model: Architecture, weights: Checkpoint, cache_rows: int) -> Path:
    """Return the decoder's file in the store. Only one tensor is in memory at a time."""
    decoder = make_decoder(model, weights, cache_rows)
    weights.require_all_expected()
    return store_onnx(decoder)


class _Decoder:
    """Records the nodes. Each has the name that the checkpoint gives its module."""

    def __init__(self, model: Architecture, weights: Checkpoint, cache_rows: int) -> None:
        self._model = model
        self._weights = weights
        self._cache_rows = cache_rows
        self._tape = ir.tape.Tape()
        self._inputs: list[ir.Value] = []
        self._new_rows: list[ir.Value] = []
        self._embeddings = self._input(EMBEDDINGS, 1, _TOKENS, model.hidden_size)
        self._cosines = self._input(COSINES, 1, 1, _TOKENS, model.head_size // 2)
        self._sines = self._input(SINES, 1, 1, _TOKENS, model.head_size // 2)
        is_hidden = self._input(MASK, 1, 1, _TOKENS, "keys")
        self._mask = self._node("additive_mask", "Mul", is_hidden, np.float32(_MASKED))
        self._value_rotation = _rotation(model.head_size)

    def graph(self) -> ir.Graph:
        model, stream = self._model, self._embeddings
        for layer in range(model.num_hidden_layers):
            scope = f"layers.{layer}"
            normed = self._norm(f"{scope}.input_layernorm", stream, model.hidden_size)
            attended = self._attention(layer, normed)
            stream = self._node(f"{scope}.attention_residual", "Add", stream, attended)
            normed = self._norm(f"{scope}.post_attention_layernorm", stream, model.hidden_size)
            stream = self._node(f"{scope}.mlp_residual", "Add", stream, self._mlp(layer, normed))
        logits = self._head(self._norm("norm", stream, model.hidden_size))
        return ir.Graph(
            self._inputs,
            [_declared(logits, LOGITS, 1, _TOKENS, model.vocab_size), *self._new_rows],
            nodes=self._tape.nodes,
            initializers=self._tape.initializers,
            opset_imports={"": _OPSET},
            name="decoder",
        )

    def _attention(self, layer: int, normed: ir.Value) -> ir.Value:
        model, scope = self._model, f"layers.{layer}.self_attn"
        heads, groups, size = model.num_attention_heads, model.key_heads, model.head_size
        queries = self._turned(f"{scope}.q", self._heads(layer, "q", normed, heads))
        new_keys = self._turned(f"{scope}.k", self._heads(layer, "k", normed, groups))
        keys = self._cached(f"{scope}.k", f"key_{layer}", new_keys)
        new_values = self._heads(layer, "v", normed, groups)
        values = self._cached(f"{scope}.v", f"value_{layer}", new_values)

        # The queries that share a key head become rows of one product, so no key is repeated.
        queries = self._node(f"{scope}.q.grouped", "Reshape", queries, [1, groups, -1, size])
        keys = self._node(f"{scope}.k.transposed", "Transpose", keys, perm=[0, 1, 3, 2])
        scores = self._node(f"{scope}.scores", "MatMul", queries, keys)
        scores = self._node(f"{scope}.scores_by_head", "Reshape", scores, [1, heads, -1, 0])
        scores = self._node(f"{scope}.masked", "Add", scores, self._mask)
        shares = self._node(f"{scope}.softmax", "Softmax", scores, axis=-1)
        shares = self._node(f"{scope}.softmax_grouped", "Reshape", shares, [1, groups, -1, 0])
        mixed = self._node(f"{scope}.mixed", "MatMul", shares, values)
        mixed = self._node(f"{scope}.mixed_by_head", "Reshape", mixed, [1, heads, -1, size])
        mixed = self._node(f"{scope}.mixed_by_token", "Transpose", mixed, perm=[0, 2, 1, 3])
        mixed = self._node(f"{scope}.joined", "Reshape", mixed, [1, -1, heads * size])

        def rotate_back(matrix: Array) -> Array:
            return (self._value_rotation.T @ matrix.reshape(heads, size, -1)).reshape(matrix.shape)

        shape = heads * size, model.hidden_size
        return self._linear(layer, "self_attn.o_proj", mixed, shape, on_weights=rotate_back)

    def _heads(self, layer: int, kind: str, normed: ir.Value, count: int) -> ir.Value:
        """Return the queries, keys or values as [1, heads, tokens, size]."""
        model, scope = self._model, f"layers.{layer}.self_attn.{kind}"
        size = model.head_size
        scale = size**-0.5 if kind == "q" else 1.0
        is_normalised = model.normalises_heads and kind != "v"

        def adjusted(array: Array) -> Array:
            if kind == "v":  # Rotated values have no outlier channels to widen the cache's steps.
                return (array.reshape(-1, size) @ self._value_rotation).reshape(array.shape)
            return array if is_normalised else array * scale

        shape = model.hidden_size, count * size
        rows = self._linear(layer, f"self_attn.{kind}_proj", normed, shape, adjusted, adjusted)
        rows = self._node(f"{scope}.by_token", "Reshape", rows, [1, -1, count, size])
        if is_normalised:
            rows = self._norm(f"{scope}_norm", rows, size, scale)
        return self._node(f"{scope}.by_head", "Transpose", rows, perm=[0, 2, 1, 3])

    def _turned(self, scope: str, heads: ir.Value) -> ir.Value:
        """Apply the rotary embedding, which pairs each channel with one in the other half."""
        size = self._model.head_size
        first = self._node(f"{scope}.first", "Slice", heads, [0], [size // 2], [3])
        second = self._node(f"{scope}.second", "Slice", heads, [size // 2], [size], [3])
        first_cos = self._node(f"{scope}.first_cos", "Mul", first, self._cosines)
        first_sin = self._node(f"{scope}.first_sin", "Mul", first, self._sines)
        second_cos = self._node(f"{scope}.second_cos", "Mul", second, self._cosines)
        second_sin = self._node(f"{scope}.second_sin", "Mul", second, self._sines)
        first = self._node(f"{scope}.first_turned", "Sub", first_cos, second_sin)
        second = self._node(f"{scope}.second_turned", "Add", second_cos, first_sin)
        return self._node(f"{scope}.turned", "Concat", first, second, axis=3)

    def _cached(self, scope: str, name: str, rows: ir.Value) -> ir.Value:
        """Make `rows` an output, and return them behind those of the earlier tokens."""
        heads, size = self._model.key_heads, self._model.head_size
        self._new_rows.append(_declared(rows, NEW + name, 1, heads, _TOKENS, size))
        past = self._input(PAST + name, 1, heads, self._cache_rows, size)
        return self._node(f"{scope}.cached", "Concat", past, rows, axis=2)

    def _mlp(self, layer: int, normed: ir.Value) -> ir.Value:
        scope = f"layers.{layer}.mlp"
        narrow, wide = self._model.hidden_size, self._model.intermediate_size
        gate = self._linear(layer, "mlp.gate_proj", normed, (narrow, wide))
        up = self._linear(layer, "mlp.up_proj", normed, (narrow, wide))
        sigmoid = self._node(f"{scope}.sigmoid", "Sigmoid", gate)
        gate = self._node(f"{scope}.silu", "Mul", gate, sigmoid)
        gated = self._node(f"{scope}.gated", "Mul", gate, up)
        return self._linear(layer, "mlp.down_proj", gated, (wide, narrow))

    def _head(self, normed: ir.Value) -> ir.Value:
        model, own = self._model, "lm_head.weight"
        self._weights.expect(EMBEDDING_TABLE, model.vocab_size, model.hidden_size)
        # `transformers` too prefers a head that was saved to the one that the config ties.
        source = EMBEDDING_TABLE if model.tie_word_embeddings and own not in self._weights else own
        matrix = self._weight(own, source, (model.hidden_size, model.vocab_size))
        return self._node("lm_head", "MatMul", normed, matrix)

    def _linear(
        self,
        layer: int,
        projection: str,
        rows: ir.Value,
        shape: tuple[int, int],
        on_weights: Callable[[Array], Array] = np.asarray,
        on_bias: Callable[[Array], Array] = np.asarray,
    ) -> ir.Value:
        """Return `rows` times a matrix of `shape`, plus any bias."""
        name = f"layers.{layer}.{projection}"
        matrix = self._weight(f"{name}.weight", f"model.{name}.weight", shape, on_weights)
        product = self._node(name, "MatMul", rows, matrix)
        if not self._model.has_bias(projection):
            return product
        bias = self._weight(f"{name}.bias", f"model.{name}.bias", shape[1:], on_bias)
        return self._node(f"{name}.biased", "Add", product, bias)

    def _norm(self, name: str, rows: ir.Value, width: int, scale: float = 1.0) -> ir.Value:
        gain = self._weight(f"{name}.weight", f"model.{name}.weight", (width,), lambda g: g * scale)
        return self._node(name, "RMSNormalization", rows, gain, epsilon=self._model.rms_norm_eps)

    def _weight(
        self,
        name: str,
        source: str,
        shape: Sequence[int],
        change: Callable[[Array], Array] = np.asarray,
    ) -> ir.Value:
        """Return a constant that is read when it is written. A checkpoint has it transposed."""
        self._weights.expect(source, *reversed(shape))

        def read() -> ir.Tensor[Any]:
            return ir.Tensor(np.ascontiguousarray(change(self._weights.read(source).T), np.float32))

        tensor = ir.LazyTensor(read, ir.DataType.FLOAT, ir.Shape(shape), name=name)
        # The library would wrap the error of a small tensor in one of its own.
        return self._tape.initializer(tensor if tensor.nbytes > SMALL_BYTES else read(), name)

    def _input(self, name: str, *shape: int | str) -> ir.Value:
        self._inputs.append(_declared(ir.Value(), name, *shape))
        return self._inputs[-1]

    def _node(self, name: str, op_type: str, *inputs: Any, **attributes: Any) -> ir.Value:
        """Return a new node's output. An input that is no value becomes a constant."""
        values = []
        for position, given in enumerate(inputs):
            if not isinstance(given, ir.Value):
                constant = ir.tensor(np.asarray(given), name=f"{name}.input_{position}")
                given = self._tape.initializer(constant)
            values.append(given)
        output = ir.Value(name=f"{name}.output")
        return self._tape.op(op_type, values, attributes, name=name, output=output)


def _declared(value: ir.Value, name: str, *shape: int | str) -> ir.Value:
    value.name, value.dtype, value.shape = name, ir.DataType.FLOAT, ir.Shape(shape)
    return value


def _rotation(width: int) -> Array:
    """Return a Hartley transform with seeded signs. It is orthogonal, and its entries are small."""
    angles = 2 * np.pi * np.outer(range(width), range(width)) / width
    signs = np.random.default_rng(0).choice([-1, 1], (width, 1))
    return np.asarray(signs * (np.cos(angles) + np.sin(angles)) / np.sqrt(width), np.float32)
