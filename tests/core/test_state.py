"""Models with state, against a loop that is written out by hand on ONNX Runtime."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import pytest
import soundfile
import yaml
from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

import npucore
from npucore.data.closed_loop import ClosedLoop
from npucore.data.sequences import StepLayout
from npucore.domains.audio.files import read_sound
from npucore.domains.audio.settings import Audio
from npucore.graph.likely_state import likely_state
from npucore.graph.state import expand_ties
from npucore.sdk import TensorSpec
from support.models import parse, sqnr

RNN = """(float[1,16] x, float[1,8] h) => (float[1,4] y, float[1,8] next) {
    a = MatMul (x, w) b = MatMul (h, u) s = Add (a, b) t = Tanh (s)
    kept = Mul (h, decay) [writer] next = Add (kept, t) y = MatMul (next, v) }"""
LENGTHS = [9, 14, 11, 12]


class Recurrent:
    def __init__(self, path):
        random = np.random.default_rng(0)
        self.model = parse(RNN, w=(16, 8), u=(8, 8), v=(8, 4), decay=np.float32(0.7))
        onnx.save(self.model, path / "rnn.onnx")
        np.save(path / "calibration.npy", random.normal(size=(6, 40, 1, 16)).astype(np.float32))
        (path / "val").mkdir()
        self.sequences = [random.normal(size=(n, 1, 16)).astype(np.float32) for n in LENGTHS]
        for number, sequence in enumerate(self.sequences):
            np.save(path / "val" / f"{number}.npy", sequence[:, 0] if number % 2 else sequence)

    def config(self, backend="ort", precision="w8a8", **keys):
        return {
            "model": "rnn.onnx",
            "state": {"h": "next"},
            "calibration": "calibration.npy",
            "evaluation": "val",
            "quantization": {"precision": precision},
            "backends": [backend],
            "timing": {"warmup": 0, "runs": 2},
        } | keys

    def by_hand(self, sequence, model=None):
        session = onnxruntime.InferenceSession(model or self.model.SerializeToString())
        state, results = np.zeros((1, 8), np.float32), []
        for x in sequence:
            y, state = session.run(["y", "next"], {"x": x, "h": state})
            results.append(y)
        return np.stack(results)


@pytest.fixture
def rnn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Recurrent(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["ort", "qnn", "snpe", "ascend"])
def test_scores_come_from_the_closed_loop(backend, rnn, request):
    if backend in {"qnn", "snpe"}:
        request.getfixturevalue("qualcomm")
    (row,) = npucore.compare(rnn.config(backend), "out").results
    assert (row.status, row.samples, list(row.outputs)) == ("ok", 4, ["y"]), row.error
    result = npucore.run(f"out/{backend}", "val")
    assert (result.steps, result.arrays["y"].shape) == (tuple(LENGTHS), (4, 14, 1, 4))
    assert np.isnan(result.arrays["y"][0, 9:]).all()
    actual = np.concatenate([y[:n] for y, n in zip(result.arrays["y"], LENGTHS, strict=True)])
    expected = np.concatenate([rnn.by_hand(sequence) for sequence in rnn.sequences])
    assert (row.simulator or row).metrics["sqnr_db"] == pytest.approx(
        sqnr(expected, actual), abs=0.01
    )
    assert row.metrics["sqnr_db"] > 20


@pytest.mark.slow
def test_sequences_in_memory_are_run_like_those_in_files(rnn):
    sequences = [{"x": sequence} for sequence in rnn.sequences]
    (row,) = npucore.compare(rnn.config(evaluation=sequences), "out").results
    assert (row.status, row.samples) == ("ok", 4), row.error
    in_memory, in_files = npucore.run("out/ort", sequences), npucore.run("out/ort", "val")
    assert in_memory.steps == tuple(LENGTHS)
    np.testing.assert_array_equal(in_memory.arrays["y"], in_files.arrays["y"])


@pytest.mark.slow
@pytest.mark.parametrize("overrides", [{}, {"writer": "w8a16"}])
def test_both_ends_of_the_state_share_an_encoding(overrides, rnn):
    npucore.build(rnn.config(quantization={"overrides": overrides}), "out")
    graph = onnx.load("out/ort/model.onnx").graph
    constants = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    (reading,) = (node for node in graph.node if "h" in node.input)
    (writing,) = (node for node in graph.node if "next" in node.output)
    for ours, theirs in zip(reading.input[1:], writing.input[1:], strict=True):
        np.testing.assert_array_equal(constants[ours], constants[theirs], strict=True)


def test_an_opened_bundle_steps_and_resets(rnn):
    npucore.build(rnn.config(precision="fp32"), "out")
    sequence = rnn.sequences[0]
    expected = rnn.by_hand(sequence)
    with npucore.open_bundle("out/ort") as model:
        for _ in range(2):
            first = [model.step({"x": x}) for x in sequence[:4]]
            np.testing.assert_allclose(model.process({"x": sequence})["y"], expected, atol=1e-5)
            steps = first + [model.step({"x": x}) for x in sequence[4:]]
            np.testing.assert_allclose([step["y"] for step in steps], expected, atol=1e-5)
            model.reset()
        model.reset({"h": model.run({"x": sequence[0], "h": np.zeros((1, 8))})["next"]})
        np.testing.assert_allclose(model.step({"x": sequence[1]})["y"], expected[1], atol=1e-5)
        for forgetful in (model.run, model.process):
            with pytest.raises(npucore.InputError, match=r"[Cc]all step"):
                forgetful({"x": sequence[0]})
    assert npucore.bench("out/ort", "val", runs=2, warmup=0).latency.runs == 2


@pytest.mark.slow
def test_auto_and_diagnose_follow_the_closed_loop(rnn):
    config = rnn.config(precision="auto", gates={"min_sqnr_db": 45})
    (row,) = npucore.compare(config, "out").results
    assert row.auto.passed
    assert row.metrics["sqnr_db"] >= 45
    (compared,) = npucore.compare(rnn.config(), "plain").results
    (diagnosed,) = npucore.diagnose(rnn.config(), "plain").results
    assert diagnosed.stages[-1].sqnr_db == pytest.approx(compared.metrics["sqnr_db"], abs=0.01)
    assert diagnosed.culprits


@pytest.mark.slow
def test_a_layers_noise_is_not_counted_once_for_each_tensor_of_the_state(rnn):
    layers = range(16)
    inputs, outputs = (", ".join(f"float[1,8] {side}{n}" for n in layers) for side in ("h", "next"))
    writes = " ".join(f"next{n} = Add (y, h{n})" for n in layers)
    text = f"""(float[1,16] x, {inputs}) => (float[1,8] y, {outputs}) {{
        [coarse] y = MatMul (x, w) {writes} }}"""
    onnx.save(parse(text, w=(16, 8)), "rnn.onnx")
    config = rnn.config(precision="w4a16", state={"h*": "next*"})
    (row,) = npucore.diagnose(config, "out").results
    assert row.culprits[0].node == "coarse"
    assert row.culprits[0].sqnr_db == pytest.approx(row.stages[-1].sqnr_db, abs=3)


def test_a_split_model_keeps_its_state(rnn):
    (row,) = npucore.compare(rnn.config({"backend": "ort", "cuts": "writer"}), "out").results
    assert (row.placement.parts, row.metrics["sqnr_db"] > 20) == (2, True)


def test_single_steps_are_no_evaluation(rnn):
    np.savez("steps.npz", x=rnn.sequences[0], h=np.zeros((9, 1, 8), np.float32))
    (row,) = npucore.compare(rnn.config(evaluation="steps.npz"), "out").results
    assert (row.samples, row.fitness.verdict) == (9, "unfit")
    assert "never fed back" in " ".join(row.warnings)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"next": "h"}, "unknown input.*input: output"),
        ({"h": "nxt"}, 'Did you mean "next"'),
        ({"past*": "present*"}, "matches none"),
        ({"h": "next", "x": "y"}, "every input"),
    ],
)
def test_a_wrong_tie_is_named(state, message, rnn):
    with pytest.raises(npucore.InputError, match=message):
        npucore.check(rnn.config(state=state))


def test_the_state_goes_with_outputs_but_not_with_constants(rnn):
    npucore.build(rnn.config(precision="fp32", outputs=["y"]), "out")
    with npucore.open_bundle("out/ort") as model:
        actual = model.process({"x": rnn.sequences[0]})["y"]
    np.testing.assert_allclose(actual, rnn.by_hand(rnn.sequences[0]), atol=1e-5)
    with pytest.raises(npucore.InputError, match="both constants and state"):
        npucore.check(rnn.config(constants={"h": 0}))


def test_state_that_is_not_declared_is_proposed_and_noted(rnn):
    onnx.save(
        parse(RNN.replace("next", "hn"), w=(16, 8), u=(8, 8), v=(8, 4), decay=(1,)), "rnn.onnx"
    )
    npucore.init("rnn.onnx")
    assert yaml.safe_load(Path("npucore.yaml").read_bytes())["state"] == {"h": "hn"}
    assert not npucore.check({"model": "rnn.onnx", "state": {"h": "hn"}, "backends": "ort"}).notes
    (note,) = npucore.check({"model": "rnn.onnx", "backends": "ort"}).notes
    assert note.endswith("under state: h: hn.")


@pytest.mark.parametrize(
    ("inputs", "outputs", "expected"),
    [
        ("input state", "output stateN", "stateN"),
        ("x h0 c0", "y cn hn", "hn cn"),
        ("ids past_key_values.0.key past_key_values.1.key", "y present.1.key present.0.key",
         "present.0.key present.1.key"),
        ("audio_in cache_in tail_in", "audio_out tail_out cache_out", "cache_out tail_out"),
        ("x embed", "y new_embed", "new_embed"),
        ("image_in mask_in", "image_out mask_out", ""),
        ("hidden_states mask", "output_hidden_states", ""),
        ("state", "next_state", ""),
    ],
)  # fmt: skip
def test_names_tell_the_state(inputs, outputs, expected):
    def specs(names):
        return [TensorSpec(name=name, dtype="float32", shape=(1, 8)) for name in names.split()]

    ties = likely_state(ir.Graph([], [], nodes=[]), specs(inputs), specs(outputs))
    assert list(ties.values()) == expected.split()


def test_an_lstm_tells_its_state_and_a_crossed_pair_is_noted(rnn):
    text = """(float[1,1,4] a, float[1,1,4] b, float[1,1,4] d) => (float[1,1,4] p, float[1,1,4] q) {
        all, q, p = LSTM <hidden_size = 4> (a, w, r, "", "", b, d) }"""
    onnx.save(parse(text, w=(1, 16, 4), r=(1, 16, 4)), "lstm.onnx")
    config = {"model": "lstm.onnx", "state": {"b": "p", "d": "q"}, "backends": "ort"}
    assert 'state: "b" is fed by "p", but seems to need "q".' in npucore.check(config).notes


def test_a_cache_that_grows_is_not_tied_unasked(rnn):
    text = """(float[1,1] x, float[1,5] past) => (float[1,6] present) {
        present = Concat <axis = 1> (past, x) }"""
    onnx.save(parse(text), "cache.onnx")
    npucore.init("cache.onnx")
    assert '# state:\n#   "past": "present"' in Path("npucore.yaml").read_text()
    config = {"model": "cache.onnx", "state": {"past": "present"}, "backends": "ort"}
    assert "must mask" in " ".join(npucore.check(config).notes)


@pytest.mark.slow
def test_an_application_is_recorded_in_sequences_and_scored_by_its_text(rnn):
    text = RNN.replace("float[1,8] h)", "float[1,8] h, float[1,4] offset)")
    text = text.replace("y = MatMul (next, v)", "z = MatMul (next, v) y = Add (z, offset)")
    onnx.save(parse(text, w=(16, 8), u=(8, 8), v=(8, 4), decay=np.float32(0.7)), "rnn.onnx")
    model = {"model": "rnn.onnx", "state": {"h": "next"}, "backend": "ort"}
    config = {"models": {"rnn": model}, "calibration": "recorded"}
    offset, start = np.full((1, 4), 0.1, np.float32), np.ones((1, 8), np.float32)

    def application(models, sequence):
        models["rnn"].reset({"h": start})
        buffer, letters = np.empty((1, 16), np.float32), ""
        for buffer[:] in sequence:
            letters += "abcd"[models["rnn"].step({"x": buffer, "offset": offset})["y"].argmax()]
        return letters

    assert npucore.record(config, application, rnn.sequences) == {"rnn": 4}
    with np.load("recorded/rnn/call-000003.npz") as last:
        for name, array in {"x": rnn.sequences[3], "offset": offset, "h": start}.items():
            np.testing.assert_array_equal(last[name], array, strict=True)
    loud = [1000 * sequence for sequence in rnn.sequences]  # The calibrated ranges clip these.
    report = npucore.compare_models(config, application, loud, "out")
    with npucore.open_models(config) as models:
        deployed = [application(models, case) for case in loud]
    with npucore.open_models(
        {"models": {"rnn": {"model": "rnn.onnx", "state": {"h": "next"}}}}
    ) as models:
        expected = [application(models, case) for case in loud]
    agreement = 100 - 100 * sum(map(Levenshtein.distance, expected, deployed)) / sum(LENGTHS)
    assert 0 < agreement < 100
    assert report.together.metrics == {"character_agreement": pytest.approx(agreement)}
    assert report.summary[0] == f"All deployed: {agreement:.4g}% of the characters as in float."


def test_a_pattern_covers_a_cache():
    inputs = ["ids", "past.0.key", "past.0.value", "past.10.key"]
    outputs = ["logits", "present.0.key", "present.0.value", "present.10.key"]
    ties = expand_ties({"past.*": "present.*"}, inputs, outputs)
    assert ties == dict(zip(inputs[1:], outputs[1:], strict=True))


@given(st.integers(3, 6), st.lists(st.integers(1, 2), max_size=8), st.booleans())
def test_a_cache_holds_the_newest_rows(length, counts, returns_whole):
    specs = [
        TensorSpec(name=n, dtype="int64", shape=(1, size)) for n, size in [("x", 2), ("c", length)]
    ]

    def infer(inputs):
        rows = np.hstack([inputs["c"], inputs["x"]]) if returns_whole else inputs["x"]
        return {"seen": inputs["c"], "rows": rows}

    loop, history = ClosedLoop(infer, StepLayout(specs, {"c": "rows"})), [0] * length
    for count in counts:
        new = [len(history), len(history) + 1]
        count = 2 if returns_whole else count
        assert loop.step({"x": np.array([new])}, count)["seen"].tolist() == [history[-length:]]
        history += new[:count]


@pytest.mark.parametrize(("suffix", "rate", "channels"), [("wav", 22050, 1), ("flac", 44100, 2)])
def test_a_tone_keeps_its_pitch_and_loudness(suffix, rate, channels, tmp_path):
    def tone(hertz, rate):
        return 0.4 * np.sin(2 * np.pi * hertz * np.arange(rate) / rate)

    sound = tone(440, rate) + tone(10_000, rate)  # The second would fold down without a filter.
    soundfile.write(tmp_path / f"a.{suffix}", np.tile(sound[:, None], channels), rate)
    actual = read_sound(tmp_path / f"a.{suffix}", 16000)
    assert sqnr(tone(440, 16000)[100:-100], actual[100:-100]) > 45


@pytest.mark.parametrize("suffix", ["wav", "aiff", "flac", "ogg"])
def test_a_sound_that_is_cut_short_is_refused(suffix, tmp_path):
    file = tmp_path / f"a.{suffix}"
    soundfile.write(file, np.random.default_rng(0).uniform(-0.5, 0.5, 64000), 16000)
    assert len(read_sound(file, 16000)) == 64000
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    with pytest.raises(npucore.InputError, match=r"ends in the middle|damaged"):
        read_sound(file, 16000)


def test_a_piped_sound_is_whole_and_opposed_channels_are_refused(tmp_path):
    file, sound = tmp_path / "a.wav", np.linspace(-0.5, 0.5, 100)
    soundfile.write(file, sound, 16000)
    content = file.read_bytes()
    file.write_bytes(content[:40] + b"\xff" * 4 + content[44:])
    np.testing.assert_allclose(read_sound(file, 16000), sound, atol=1e-4)
    soundfile.write(file, np.stack([sound, -sound], 1), 16000)
    with pytest.raises(npucore.InputError, match="cancel"):
        read_sound(file, 16000)


@given(st.integers(1, 50), st.integers(1, 8), st.integers(0, 4))
def test_the_steps_of_a_sound_overlap_and_lose_nothing(length, hop, overlap):
    sound = np.arange(1, length + 1, dtype=np.float32)
    spec = TensorSpec(name="x", dtype="float32", shape=(1, hop + overlap + 1))
    steps = Audio(rate=16000, hop=hop).as_steps(sound, spec)[:, 0]
    np.testing.assert_array_equal(np.trim_zeros(steps[:, -hop:].ravel()), sound)
    np.testing.assert_array_equal(steps[1:, :-hop], steps[:-1, hop:])


def test_sound_files_are_sequences(rnn, tmp_path):
    (tmp_path / "sounds").mkdir()
    sounds = np.random.default_rng(0).uniform(-1, 1, (3, 160)).astype(np.float32)
    for number, sound in enumerate(sounds):
        soundfile.write(f"sounds/{number}.wav", sound, 8000, "FLOAT")
    config = rnn.config(precision="fp32", calibration="sounds", evaluation=None)
    with pytest.raises(npucore.InputError, match=r"0\.wav: .*audio: \{rate"):
        npucore.build(config, "out")
    npucore.build(config | {"audio": {"rate": 8000}}, "out")
    with npucore.open_bundle("out/ort") as model:
        expected = rnn.by_hand(sounds[1].reshape(-1, 1, 16))
        np.testing.assert_allclose(model.process("sounds/1.wav")["y"], expected, atol=1e-5)
        (tmp_path / "cut.wav").write_bytes(b"RIFF")
        with pytest.raises(npucore.InputError, match=r"cut\.wav: not a sound file"):
            model.process("cut.wav")


@pytest.mark.parametrize(
    ("width", "hop", "task"), [(16, None, "sound"), (8, 8, "sound"), (8, None, "values")]
)
def test_a_sound_that_comes_out_has_no_classes(width, hop, task, rnn):
    text = RNN.replace("float[1,4] y", f"float[1,{width}] y")
    onnx.save(parse(text, w=(16, 8), u=(8, 8), v=(8, width), decay=np.float32(0.7)), "rnn.onnx")
    config = rnn.config(audio={"rate": 8000, "hop": hop})
    (row,) = npucore.compare(config, "out").results
    assert (row.outputs["y"].task, "top1_agreement" in row.metrics) == (task, False)


@pytest.mark.slow
def test_a_fresh_process_reads_its_first_sound_after_the_simulator_has_loaded(rnn, qualcomm):
    """Qualcomm's library exports a libffi, which broke a cffi that was loaded after it."""
    soundfile.write("a.wav", np.linspace(-0.5, 0.5, 48), 8000)
    npucore.build(rnn.config("qnn", audio=8000, verify=False), "out")
    program = "import npucore; print(npucore.open_bundle('out/qnn').process('a.wav')['y'].shape)"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, "(3, 1, 4)" in done.stdout) == (0, True), done.stderr
