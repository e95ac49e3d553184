"""Ordinary mistakes in data, labels and units, on a model that tells red, green and blue apart."""

import os
import shutil

import numpy as np
import onnx
import pytest
from PIL import Image

import npucore
from npucore.config.loading import load_config
from npucore.domains.vision.images import read_image
from npucore.evaluation.checks.labels import better_labels, chance_fault, hopeless_scores
from support.models import parse

CENTRED = {"normalize": {"mean": 127.5, "std": 128}}
NAMES = ["cat", "dog", "zebra"]
COUNT = 24


def pictures(seed):
    pixels = np.random.default_rng(seed).integers(0, 130, (COUNT, 8, 8, 3), np.uint8)
    for number, picture in enumerate(pixels):
        picture[..., number % 3] += 120
    return pixels


class Colours:
    def __init__(self, path):
        self.path = path
        text = """(float[1,3,8,8] x) => (float[1,3] y) {
            c = Conv (x, same) p = GlobalAveragePool (c) y = Flatten (p) }"""
        onnx.save(parse(text, same=np.eye(3, dtype=np.float32)[..., None, None]), path / "rgb.onnx")
        for seed, folder in enumerate(("cal", "val")):
            (path / folder).mkdir()
            for number, picture in enumerate(pictures(seed)):
                Image.fromarray(picture).save(path / folder / f"img{number}.png")

    def config(self, **keys):
        return {
            "model": "rgb.onnx",
            "calibration": "cal",
            "evaluation": "val",
            "preprocess": [CENTRED],
            "backends": ["ort"],
            "timing": {"warmup": 0, "runs": 1},
        } | keys

    def compare(self, labels=None, **keys):
        if labels is not None:
            (self.path / "labels.csv").write_text(labels)
            keys["evaluation"] = {"path": "val", "labels": "labels.csv"}
        return npucore.compare(self.config(**keys), "out")

    def build(self, **keys):
        return npucore.build(self.config(**keys), "built")


@pytest.fixture
def colours(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Colours(tmp_path)


def table(line, heading="", numbers=range(COUNT)):
    rows = [line.format(n=n, label=n % 3, wrong=(n + 1) % 3, name=NAMES[n % 3]) for n in numbers]
    return "\n".join([heading, *rows]).strip() + "\n"


def said(result):
    return " ".join([*result.notes, *result.results[0].warnings])


@pytest.mark.slow
def test_a_correct_run_is_quiet(colours):
    for litter in ("README.md", "notes.txt", "Thumbs.db", ".DS_Store"):
        (colours.path / "val" / litter).write_text("litter")
    steps = [{"normalize": {"std": 255}}, {"normalize": {"mean": 0.485, "std": 0.229}}]
    report = colours.compare(table("img{n}.png,{label}"), preprocess=steps)
    assert (said(report), report.reference.metrics["top1"]) == ("", 100)
    assert report.results[0].fitness.verdict == "fit"
    np.save("ready.npy", (pictures(0).transpose(0, 3, 1, 2) - 127.5) / 128)
    assert said(colours.build(calibration="ready.npy")) == ""
    assert said(colours.build(evaluation="not there yet")) == ""


@pytest.mark.slow
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_raw_pixels_beside_a_normalize_step_are_refused(dtype, colours):
    np.save("raw.npy", pictures(0).transpose(0, 3, 1, 2).astype(dtype))
    message = r"raw\.npy, sample \d+: holds raw pixels.*Arrays skip preprocess"
    with pytest.raises(npucore.InputError, match=message):
        colours.build(calibration="raw.npy", evaluation=None)
    colours.build()
    with pytest.raises(npucore.InputError, match=message):
        npucore.run("built/ort", "raw.npy")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scale", "steps"),
    [
        (lambda x: x / 255, [CENTRED]),
        (lambda x: x / 255, [{"resize": [8, 8]}]),
        (lambda x: x / 128 - 1, [{"normalize": {"std": 255}}]),
        (lambda x: x - 127.5, [CENTRED]),
    ],
)
def test_arrays_that_the_steps_could_not_have_made_are_named(scale, steps, colours):
    np.save("other.npy", scale(pictures(0).transpose(0, 3, 1, 2)))
    built = colours.build(calibration="other.npy", evaluation=None, preprocess=steps)
    assert "other.npy: its arrays span" in said(built)


@pytest.mark.slow
def test_samples_in_memory_are_run_and_checked_like_those_in_a_file(colours):
    prepared = (pictures(1).transpose(0, 3, 1, 2)[:, None] - np.float32(127.5)) / 128
    samples = [{"x": sample} for sample in prepared]
    assert colours.compare(calibration=samples, evaluation=samples).exit_code == 0

    result = npucore.run("out/ort", iter(samples))
    assert result.warnings == ()
    np.testing.assert_allclose(result.arrays["y"], prepared.mean((3, 4)), atol=0.02)

    (warning,) = npucore.run("out/ort", [{"x": 5 * sample} for sample in prepared]).warnings
    assert "its arrays span" in warning


@pytest.mark.parametrize(
    ("steps", "advice"),
    [
        (
            [{"mean": [0.485, 0.456, 0.406], "std": 0.229}],
            "[123.675, 116.28, 103.53], std: [58.395]",
        ),
        ([{"mean": 0.5, "std": 255}], "mean: [127.5], std: [255]"),
        ([{"mean": 127.5, "std": 0.0078125}], "write [128]"),
        ([{"std": 255}, {"mean": 123.7, "std": 58.4}], "an earlier step has scaled"),
    ],
)
def test_a_normalize_step_in_other_units_is_named(steps, advice, colours):
    keys = {"preprocess": [{"normalize": step} for step in steps]}
    assert advice in said(colours.build(quantization={"precision": "fp32"}, **keys))


def test_a_row_is_unfit_if_the_reference_shares_its_fault(colours):
    (row,) = colours.compare(preprocess={"normalize": {"mean": 0.5, "std": 0.5}}).results
    assert row.metrics["sqnr_db"] > 30
    assert row.fitness.verdict == "unfit"
    assert "0 to 1 units" in " ".join(row.warnings)


def test_build_compares_the_two_sets(colours):
    assert "also calibration samples" in said(colours.build(evaluation="cal"))


def test_build_goes_on_without_evaluation_data_that_it_cannot_read(colours):
    np.savez("other.npz", a=np.zeros((2, 5)), b=np.zeros((2, 5)))
    (colours.path / "val" / "img3.png").write_text("cut short")
    for evaluation, cause in (("other.npz", 'no array for input "x"'), ("val", "img3.png")):
        built = colours.build(evaluation=evaluation)
        assert built.exit_code == 0
        assert "would refuse the evaluation data" in said(built)
        assert cause in said(built)
    with pytest.raises(npucore.InputError, match=r"img3\.png"):
        colours.build(calibration="val", evaluation="cal")


@pytest.mark.slow
def test_no_drop_passes_against_a_reference_that_is_wrong(colours):
    gates = {"max_drop": {"top1": 1}}
    np.save("labels.npy", [number % 3 for number in sorted(range(COUNT), key=str)])
    labelled = {"evaluation": {"path": "val", "labels": "labels.npy"}, "gates": gates}
    report = colours.compare(**labelled)
    assert report.exit_code == 1
    assert "100% if the labels follow the files sorted as text" in said(report)
    with pytest.raises(npucore.InputError, match="sorted as text"):
        npucore.tune(colours.config(**labelled), "tuned")

    steps = [{"color_order": "bgr"}, CENTRED]
    report = colours.compare(table("img{n}.png,{label}"), preprocess=steps, gates=gates)
    assert report.exit_code == 1
    assert "33% right, but 100% with its channels swapped" in said(report)

    report = colours.compare(table("img{n}.png,{wrong}"), gates=gates)
    assert report.exit_code == 1
    assert "100% with the classes renumbered (0 as 2, 1 as 0, 2 as 1)" in said(report)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda label: label + 1, "count from 1"),
        (lambda label: max(label - 1, 0), "background"),
        (lambda label: sorted(range(12), key=str)[label], "sorted as text"),
        (lambda label: {3: 7, 7: 3}.get(label, label), "3 as 7, 7 as 3"),
    ],
)
def test_the_mistake_in_the_labels_is_named(spoil, cause):
    truth = [number % 11 for number in range(66)]
    names = [f"{number:03}" for number in range(66)]
    assert cause in better_labels(truth, list(map(spoil, truth)), names, 12).text


def test_a_model_that_is_merely_weak_raises_no_alarm():
    random = np.random.default_rng(0)
    for classes, count, share in [
        (2, 40, 0.8),
        (3, 30, 0.7),
        (10, 200, 0.4),
        (1000, 400, 0.3),
    ] * 20:
        labels = random.integers(0, classes, count)
        wrong = (labels + random.integers(1, classes, count)) % classes
        predicted = np.where(np.arange(count) < share * count, labels, wrong).tolist()
        names = [str(number) for number in range(count)]
        assert better_labels(predicted, labels.tolist(), names, classes) is None
        assert chance_fault(share, count, classes) is None
    assert chance_fault(0.02, 400, 1000)
    assert chance_fault(0.42, 12, 3)
    assert not hopeless_scores({"map50": 26.5, "miou": 40, "cer": 12})
    assert len(hopeless_scores({"map50": 0.1, "miou": 1, "cer": 97})) == 3


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("min_top1_agreement: 0.99", "in percent.*Write 99"),
        ("min_character_agreement: 1", "in percent.*Write 100"),
        ("min_cosine: 99", r"at most 1.*Write 0\.99"),
        ("min_sqnr_db: yes", "not yes or no"),
        ("max_drop: {top1: on}", "not yes or no"),
        ("min_sqnr_db: 1:30", "valid number"),
    ],
)
def test_a_gate_in_the_wrong_unit_is_refused(written, message, tmp_path):
    (tmp_path / "c.yaml").write_text(f"model: m\nbackends: ort\ngates:\n  {written}\n")
    with pytest.raises(npucore.InputError, match=message):
        load_config(tmp_path / "c.yaml")


def test_numbers_read_as_people_mean_them(tmp_path):
    gates = "{min_sqnr_db: 015, min_top1_agreement: 99.5 %, max_drop: {top1: 1%}}"
    text = f"model: m\nbackends: ort\nshapes: {{x: [1, 064]}}\ngates: {gates}"
    (tmp_path / "c.yaml").write_text(text)
    config = load_config(tmp_path / "c.yaml").models[""].config
    assert config.gates.model_dump(exclude_defaults=True) == {
        "min_sqnr_db": 15,
        "min_top1_agreement": 99.5,
        "max_drop": {"top1": 1},
    }
    assert config.shapes == {"x": (1, 64)}


@pytest.mark.slow
def test_run_says_which_result_is_which_file_and_what_it_skipped(colours):
    for name in ("a.JPG", "b.jpe", "c.avif", "d.jp2"):
        Image.fromarray(pictures(0)[2]).save(colours.path / "val" / name)
    for name in ("e.HEIC", "f.jpg.part", "notes.txt"):
        (colours.path / "val" / name).write_text("other")
    assert "skipped 2 files" in said(colours.build())
    result = npucore.run("built/ort", "val")
    numbered = [f"img{number}.png" for number in range(COUNT)]
    assert result.names == ("a.JPG", "b.jpe", "c.avif", "d.jp2", *numbered)
    assert result.arrays["y"].argmax(-1).ravel().tolist() == [2] * 4 + [0, 1, 2] * 8
    assert result.skipped == ("e.HEIC", "f.jpg.part", "notes.txt")
    assert "e.HEIC, f.jpg.part." in result.warnings[0]
    for name in ("y.npy", "y.csv"):
        with pytest.raises(npucore.InputError, match=r"Name it y\.npz"):
            npucore.run("built/ort", "val", name)


def test_a_part_of_the_folder_that_cannot_be_read_is_an_error(colours, monkeypatch):
    shutil.copytree("cal", "val/more")
    scandir = os.scandir

    def guarded(path):  # Permissions do not stop root, who may be running the tests.
        if str(path).endswith("more"):
            raise PermissionError(13, "Permission denied", path)
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", guarded)
        with pytest.raises(npucore.InputError, match="more: Permission denied"):
            colours.compare()
    if os.name == "posix":
        (colours.path / "val" / "disk").symlink_to("/unmounted")
        with pytest.raises(npucore.InputError, match="disk: links to /unmounted"):
            colours.compare()


GREY = np.arange(64, dtype=np.uint8).reshape(8, 8) * 4


@pytest.mark.parametrize(
    "stored",
    [GREY / np.float32(255), GREY.astype(np.float32), GREY.astype(np.int32), GREY * np.uint16(257)],
)
def test_a_deep_image_reads_as_its_picture(stored, tmp_path):
    Image.fromarray(stored).save(tmp_path / "a.tif")
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif", grey=True)[..., 0], GREY)


def test_an_image_that_would_turn_black_is_refused(tmp_path):
    import cv2

    ink = np.dstack([np.zeros((8, 8, 3), np.uint8), np.eye(8, dtype=np.uint8) * 255])
    Image.fromarray(ink).save(tmp_path / "ink.png")
    Image.fromarray(ink).convert("LA").save(tmp_path / "grey ink.png")
    Image.fromarray(GREY * np.uint16(16) + 1).save(tmp_path / "12.png")
    Image.fromarray(GREY * np.float32(-1)).save(tmp_path / "signed.tif")
    cv2.imwrite(tmp_path / "colour.png", np.dstack([GREY * np.uint16(4)] * 3))
    for name, message in {
        "ink.png": "transparent ground",
        "grey ink.png": "transparent ground",
        "12.png": "at most 12 bits",
        "colour.png": "at most 10 bits",
        "signed.tif": "span -252 to",
    }.items():
        with pytest.raises(npucore.InputError, match=f"{name}: .*{message}"):
            read_image(tmp_path / name, grey=False)
    ink[..., 0] = ink[..., 3]
    Image.fromarray(ink).save(tmp_path / "red.png")
    np.testing.assert_array_equal(read_image(tmp_path / "red.png", grey=False), ink[..., :3])


@pytest.mark.parametrize(
    ("shape", "start", "layout"),
    [
        ([1, 16, 4, 4], "first = Identity (x)", "nchw"),
        ([1, 4, 4, 16], "r = Relu (x) first = Transpose <perm = [0,3,1,2]> (r)", "nhwc"),
    ],
)
def test_the_graph_says_where_the_channels_are(shape, start, layout, colours):
    text = f"(float{shape} x) => (float[1,16,4,4] y) {{ {start} y = Conv (first, same) }}"
    onnx.save(parse(text, same=np.eye(16, dtype=np.float32)[..., None, None]), "map.onnx")
    config = {"model": "map.onnx", "backends": "ort", "quantization": {"precision": "fp32"}}
    npucore.build(config, "built")
    planes = np.random.default_rng(0).random((1, 16, 4, 4), np.float32)
    other, stored = ("nhwc", planes.transpose(0, 2, 3, 1)) if layout == "nchw" else ("nchw", planes)
    stored.tofile("other.raw")
    (planes if layout == "nchw" else planes.transpose(0, 2, 3, 1)).tofile("own.raw")
    for path, said_layout in (("other.raw", other), ("own.raw", layout)):
        result = npucore.run("built/ort", {"path": path, "layout": said_layout})
        np.testing.assert_allclose(result.arrays["y"][0], planes)
