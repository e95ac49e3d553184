"""Write a decoder as ONNX, in the forms that NPUs compute well.

The graph takes embeddings, since a table inside would repeat a tied head's weights. It takes a
cache of fixed length, and returns only the new rows. The number of tokens is left open.
"""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from npucore.contracts.tensors import Array
from npucore.domains.language.architecture import Architecture
from npucore.domains.language.interface import COSINES, EMBEDDINGS, LOGITS, MASK, NEW, PAST, SINES
from npucore.graph.storing import store_onnx
from npucore.importers.checkpoint import Checkpoint
from npucore.importers.graph_writer import MASKED, GraphWriter, declared

EMBEDDING_TABLE = "model.embed_tokens.weight"
_HEAD = "lm_head.weight"
_TOKENS = "tokens"


def make_decoder(model: Architecture, weights: Checkpoint, cache_rows: int) -> ir.Model:
    """Return the decoder. Its large weights are read only as it is written."""
    return _Decoder(model, weights, cache_rows).whole()


def store_decoder(model: Architecture, weights: Checkpoint, cache_rows: int) -> Path:
    """Return the decoder's file in the store. Only one tensor is in memory at a time."""
    decoder = make_decoder(model, weights, cache_rows)
    # Old checkpoints store the rotary frequencies, which the config gives too.
    weights.require_all_expected(lambda name: "rotary_emb" in name)
    return store_onnx(decoder)


class _Decoder(GraphWriter):
    def __init__(self, model: Architecture, weights: Checkpoint, cache_rows: int) -> None:
        super().__init__(weights)
        self._model = model
        self._has_head = _HEAD in weights
        self._cache_rows = cache_rows
        self._new_rows: list[ir.Value] = []
        self._embeddings = self.input(EMBEDDINGS, 1, _TOKENS, model.hidden_size)
        self._cosines = self.input(COSINES, 1, 1, _TOKENS, model.head_size // 2)
        self._sines = self.input(SINES, 1, 1, _TOKENS, model.head_size // 2)
        is_hidden = self.input(MASK, 1, 1, _TOKENS, "keys")
        self._mask = self.node("additive_mask", "Mul", is_hidden, np.float32(MASKED))
        self._value_rotation = _rotation(model.head_size)

    def whole(self) -> ir.Model:
        model, stream = self._model, self._embeddings
        for layer in range(model.num_hidden_layers):
            scope = f"layers.{layer}"
            normed = self._norm(f"{scope}.input_layernorm", stream, model.hidden_size)
            attended = self._attention(layer, normed)
            stream = self.node(f"{scope}.attention_residual", "Add", stream, attended)
            normed = self._norm(f"{scope}.post_attention_layernorm", stream, model.hidden_size)
            stream = self.node(f"{scope}.mlp_residual", "Add", stream, self._mlp(layer, normed))
        logits = self._head(self._norm("norm", stream, model.hidden_size))
        return self.model(
            "decoder", [declared(logits, LOGITS, 1, _TOKENS, model.vocab_size), *self._new_rows]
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
        queries = self.node(f"{scope}.q.grouped", "Reshape", queries, [1, groups, -1, size])
        keys = self.node(f"{scope}.k.transposed", "Transpose", keys, perm=[0, 1, 3, 2])
        scores = self.node(f"{scope}.scores", "MatMul", queries, keys)
        scores = self.node(f"{scope}.scores_by_head", "Reshape", scores, [1, heads, -1, 0])
        scores = self.node(f"{scope}.masked", "Add", scores, self._mask)
        shares = self.node(f"{scope}.softmax", "Softmax", scores, axis=-1)
        shares = self.node(f"{scope}.softmax_grouped", "Reshape", shares, [1, groups, -1, 0])
        mixed = self.node(f"{scope}.mixed", "MatMul", shares, values)
        mixed = self.node(f"{scope}.mixed_by_head", "Reshape", mixed, [1, heads, -1, size])
        mixed = self.node(f"{scope}.mixed_by_token", "Transpose", mixed, perm=[0, 2, 1, 3])
        mixed = self.node(f"{scope}.joined", "Reshape", mixed, [1, -1, heads * size])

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
        rows = self.node(f"{scope}.by_token", "Reshape", rows, [1, -1, count, size])
        if is_normalised:
            rows = self._norm(f"{scope}_norm", rows, size, scale)
        return self.node(f"{scope}.by_head", "Transpose", rows, perm=[0, 2, 1, 3])

    def _turned(self, scope: str, heads: ir.Value) -> ir.Value:
        """Apply the rotary embedding, which pairs each channel with one in the other half."""
        size = self._model.head_size
        first = self.node(f"{scope}.first", "Slice", heads, [0], [size // 2], [3])
        second = self.node(f"{scope}.second", "Slice", heads, [size // 2], [size], [3])
        first_cos = self.node(f"{scope}.first_cos", "Mul", first, self._cosines)
        first_sin = self.node(f"{scope}.first_sin", "Mul", first, self._sines)
        second_cos = self.node(f"{scope}.second_cos", "Mul", second, self._cosines)
        second_sin = self.node(f"{scope}.second_sin", "Mul", second, self._sines)
        first = self.node(f"{scope}.first_turned", "Sub", first_cos, second_sin)
        second = self.node(f"{scope}.second_turned", "Add", second_cos, first_sin)
        return self.node(f"{scope}.turned", "Concat", first, second, axis=3)

    def _cached(self, scope: str, name: str, rows: ir.Value) -> ir.Value:
        """Make `rows` an output, and return them behind those of the earlier tokens."""
        heads, size = self._model.key_heads, self._model.head_size
        self._new_rows.append(declared(rows, NEW + name, 1, heads, _TOKENS, size))
        past = self.input(PAST + name, 1, heads, self._cache_rows, size)
        return self.node(f"{scope}.cached", "Concat", past, rows, axis=2)

    def _mlp(self, layer: int, normed: ir.Value) -> ir.Value:
        scope = f"layers.{layer}.mlp"
        narrow, wide = self._model.hidden_size, self._model.intermediate_size
        gate = self._linear(layer, "mlp.gate_proj", normed, (narrow, wide))
        up = self._linear(layer, "mlp.up_proj", normed, (narrow, wide))
        gated = self.node(f"{scope}.gated", "Mul", self.silu(scope, gate), up)
        return self._linear(layer, "mlp.down_proj", gated, (wide, narrow))

    def _head(self, normed: ir.Value) -> ir.Value:
        model = self._model
        self._weights.expect(EMBEDDING_TABLE, model.vocab_size, model.hidden_size)
        # `transformers` too prefers a head that was saved to the one that the config ties.
        source = EMBEDDING_TABLE if model.tie_word_embeddings and not self._has_head else _HEAD
        matrix = self._transposed(_HEAD, source, (model.hidden_size, model.vocab_size))
        return self.node("lm_head", "MatMul", normed, matrix)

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
        matrix = self._transposed(f"{name}.weight", f"model.{name}.weight", shape, on_weights)
        product = self.node(name, "MatMul", rows, matrix)
        if not self._model.has_bias(projection):
            return product
        bias = self._transposed(f"{name}.bias", f"model.{name}.bias", shape[1:], on_bias)
        return self.node(f"{name}.biased", "Add", product, bias)

    def _norm(self, name: str, rows: ir.Value, width: int, scale: float = 1.0) -> ir.Value:
        gain = self._transposed(
            f"{name}.weight", f"model.{name}.weight", (width,), lambda g: g * scale
        )
        return self.node(name, "RMSNormalization", rows, gain, epsilon=self._model.rms_norm_eps)

    def _transposed(
        self,
        name: str,
        source: str,
        shape: Sequence[int],
        change: Callable[[Array], Array] = np.asarray,
    ) -> ir.Value:
        """Return a constant of `shape`, which the checkpoint has transposed."""
        return self.weight(name, source, shape[::-1], lambda stored: change(stored.T), shape)


def _rotation(width: int) -> Array:
    """Return a Hartley transform with seeded signs. It is orthogonal, and its entries are small."""
    angles = 2 * np.pi * np.outer(range(width), range(width)) / width
    signs = np.random.default_rng(0).choice([-1, 1], (width, 1))
    return np.asarray(signs * (np.cos(angles) + np.sin(angles)) / np.sqrt(width), np.float32)
