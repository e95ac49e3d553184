"""A cached step's key follows all of its inputs, and a cached build reads no weights."""

import hashlib
import os
from dataclasses import replace
from functools import partial

import pytest

import npucore
from npucore.host.digests import file_digest
from npucore.host.keys import key_of
from npucore.host.known_digests import known_digest
from npucore.quant.engine import Engine
from npucore.sdk import Recipe, TargetRules
from support.language import language_config, write_llama
from support.models import parse

LARGE = 1 << 17


def above(limit):
    return lambda node: len(node.inputs) > limit


def test_equal_inputs_give_one_key_and_any_difference_another(tmp_path):
    for name, text in {"a": "same", "b": "same", "c": "other"}.items():
        (tmp_path / name).write_text(text)
    rules = TargetRules(integer_layers=above(1))
    assert key_of(rules, tmp_path / "a") == key_of(
        TargetRules(integer_layers=above(1)), tmp_path / "b"
    )
    different = [
        rules,
        replace(rules, integer_layers=above(2)),
        replace(rules, integer_layers=partial(above, 1)),
        replace(rules, float_ops=frozenset()),
        Recipe(),
        Recipe(method="minmax"),
        tmp_path / "a",
        tmp_path / "c",
        {"first": 1, "second": 2},
        {"second": 2, "first": 1},
    ]
    assert len(set(map(key_of, different))) == len(different)


def test_an_object_that_does_not_say_what_it_does_is_never_reused():
    unknown = object()
    assert key_of(unknown) != key_of(unknown)


def test_a_change_that_keeps_a_files_size_and_date_is_seen(tmp_path):
    path = tmp_path / "weights"
    for content in (b"a", b"b", b"c"):
        path.write_bytes(content * LARGE)
        os.utime(path, ns=(1_234_567_891, 1_234_567_891 + (content[0] if os.name == "nt" else 0)))
        assert known_digest(path) == known_digest(path) == file_digest(path)


@pytest.mark.slow
def test_chips_with_the_same_arithmetic_are_quantized_once(workspace, monkeypatch):
    calls, quantize = [], Engine.quantize
    monkeypatch.setattr(Engine, "quantize", lambda *given: calls.append(1) or quantize(*given))
    chips = {"backend": "ascend", "target": ["Ascend310P3", "Ascend310B1", "Ascend310B4"]}
    threads = [{"backend": "ort", "name": f"t{n}", "options": {"threads": n}} for n in (1, 2)]
    config = workspace.config(chips, *threads, quantization={"precision": "w8a8"})
    assert npucore.build(config, workspace.out).exit_code == 0
    assert len(calls) == 2


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["network", "language"])
def test_a_cached_build_hashes_no_weights(kind, workspace, monkeypatch):
    if kind == "language":
        config = language_config(write_llama(workspace.path / "llama"))
    else:
        model = parse("(float[1,512] x) => (float[1,512] y) { y = MatMul (x, w) }", w=(512, 512))
        config = workspace.use(model).config(quantization={"precision": "w8a8"})
    npucore.build(config, workspace.out)
    sizes, hash_file = [], hashlib.file_digest

    def counting(file, name):
        sizes.append(os.fstat(file.fileno()).st_size)
        return hash_file(file, name)

    monkeypatch.setattr(hashlib, "file_digest", counting)
    assert npucore.build(config, workspace.out).results[0].cached
    assert max(sizes, default=0) < LARGE
