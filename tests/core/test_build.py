import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import npucore
from npucore.quant.statistics import calibrating
from support.models import rows_of, run_onnx, sqnr


@pytest.fixture
def passes(monkeypatch):
    seen = []
    calibrate = calibrating.calibrate
    monkeypatch.setattr(calibrating, "calibrate", lambda *a: seen.append(1) or calibrate(*a))
    return seen


@pytest.mark.slow
def test_rows_share_one_pass_and_only_a_change_of_content_misses_the_cache(workspace, passes):
    (folder := workspace.path / "calib").mkdir()
    for index, sample in enumerate(workspace.evaluation["image"]):
        np.save(folder / f"{index}.npy", sample)
    wide = {"backend": "ort", "quantization": {"precision": "w8a16"}}
    config = workspace.config("ort", wide, calibration="calib")

    def cached():
        return [row.cached for row in npucore.build(config, workspace.out).results]

    assert cached() == [False, False]
    assert len(passes) == 1
    (folder / "3.npy").touch()
    assert cached() == [True, True]
    assert len(passes) == 1
    np.save(folder / "3.npy", workspace.evaluation["image"][3] * 2)
    assert cached() == [False, False]
    assert len(passes) == 2


def test_a_damaged_cache_entry_is_built_again(workspace, cache_folder):
    config = workspace.config()
    npucore.build(config, workspace.out)
    sound = (workspace.out / "ort" / "model.onnx").read_bytes()
    for file in cache_folder.rglob("model.onnx"):
        file.write_bytes(file.read_bytes()[:-5] + b"spoil")
    assert not npucore.build(config, workspace.out).results[0].cached
    assert (workspace.out / "ort" / "model.onnx").read_bytes() == sound


@pytest.mark.windows
def test_a_bundle_runs_alone_after_a_move_and_is_guarded_by_checksums(
    workspace, tmp_path, cache_folder
):
    pixels = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "photo.png")
    sample = {"image": ((pixels.astype(np.float32) - 128) / 128).transpose(2, 0, 1)[None]}
    config = workspace.config(preprocess=[{"normalize": {"mean": 128, "std": 128}}])
    npucore.build(config, workspace.out)
    bundle = (workspace.out / "ort").rename(tmp_path / "moved")
    shutil.rmtree(workspace.path)
    shutil.rmtree(cache_folder)

    assert str(tmp_path) not in (bundle / "manifest.json").read_text()
    result = npucore.run(bundle, tmp_path / "photo.png", tmp_path / "y.npz")
    saved = np.load(tmp_path / "y.npz")["logits"]
    assert (saved.shape, result.executed_on) == ((1, 1, 10), "host")
    assert sqnr(run_onnx(workspace.model, [sample])["logits"], saved) > 25
    with npucore.open_bundle(bundle) as loaded:
        np.testing.assert_array_equal(loaded.run(sample)["logits"], saved[0])

    content = bytearray((bundle / "model.onnx").read_bytes())
    content[len(content) // 2] ^= 1
    (bundle / "model.onnx").write_bytes(content)
    with pytest.raises(npucore.InputError, match=r"model\.onnx: does not match its checksum"):
        npucore.run(bundle, tmp_path / "photo.png")


def test_a_manifest_cannot_point_outside_or_come_from_the_future(workspace):
    npucore.build(workspace.config(), workspace.out)
    path = workspace.out / "ort" / "manifest.json"
    manifest = json.loads(path.read_text())
    for change, message in [
        ({"model": "../../model.onnx"}, "not in the bundle"),
        ({"schema_version": 99}, "newer npucore"),
    ]:
        path.write_text(json.dumps(manifest | change))
        with pytest.raises(npucore.InputError, match=message):
            npucore.open_bundle(path.parent)


@pytest.mark.windows
def test_nothing_of_the_users_is_overwritten(workspace):
    config = workspace.config()
    (notes := workspace.out / "ort" / "notes" / "mine.txt").parent.mkdir(parents=True)
    notes.write_text("mine")
    with pytest.raises(npucore.InputError, match="is not a bundle"):
        npucore.build(config, workspace.out)

    kept = notes.parent.rename(workspace.path / "notes")
    npucore.build(config, workspace.out)
    kept.rename(notes.parent)
    npucore.build(config, workspace.out)
    assert notes.read_text() == "mine"

    for name in ("report.json", "report.html"):
        (workspace.out / name).write_text('{"mine": 1}')
        with pytest.raises(npucore.InputError, match=f"{name}: already exists"):
            npucore.compare(config, workspace.out)
        (workspace.out / name).unlink()
    data = workspace.path / "evaluation.npz"
    with pytest.raises(npucore.InputError, match="npucore did not write it"):
        npucore.run(workspace.out / "ort", data, data)
    with pytest.raises(npucore.InputError, match="already exists"):
        npucore.init(workspace.path / "model.onnx", config)


def test_overrides_take_globs_and_a_miss_offers_the_nearest_node(workspace):
    config = workspace.config(quantization={"overrides": {"/head/*": "w8a16"}})
    npucore.build(config, workspace.out)
    encodings = json.loads((workspace.out / "ort" / "encodings.json").read_text())
    widths = {
        name: entry[0]["bitwidth"] for name, entry in encodings["activation_encodings"].items()
    }
    assert (widths["logits"], widths["image"]) == (16, 8)
    with pytest.raises(npucore.InputError, match='Did you mean "/stem/Conv"'):
        npucore.check(workspace.config(quantization={"overrides": {"/stem/Cnov": "fp16"}}))


def test_calibration_must_exist_and_vary(workspace):
    with pytest.raises(npucore.InputError, match=r"calibration: .* is required"):
        npucore.build(workspace.config(calibration=None), workspace.out)
    np.savez(workspace.path / "flat.npz", image=workspace.evaluation["image"][[0] * 5])
    with pytest.raises(npucore.InputError, match=r"flat\.npz: the samples never vary"):
        npucore.build(workspace.config(calibration="flat.npz"), workspace.out)


@pytest.mark.slow
def test_python_takes_a_mapping_and_a_generator(workspace):
    config = {
        "model": workspace.path / "model.onnx",
        "calibration": (sample for sample in rows_of(workspace.evaluation)),
        "backends": ["ort"],
    }
    report = npucore.compare(config, workspace.out)
    assert report.results[0].samples == 2
    assert "2 calibration samples were held out, and 10 calibrate" in report.notes[0]


def test_slips_with_an_opened_bundle_are_input_errors(tmp_path):
    path = Path(__file__).parents[1] / "release/0bce145/demo/ort"
    array, ragged = np.zeros((1, 1, 8, 8), np.float32), {"image": [[1], [1, 2]]}
    with npucore.open_bundle(path) as model:
        for slip, message in [
            (lambda: model.run(array), r'Call run\({"image": array}\)'),
            (lambda: model.run([array]), "not list"),
            (lambda: model.run(ragged), '"image" is no array'),
            (lambda: model.process(ragged), '"image" is no array'),
            (lambda: model.process(tmp_path), "is a folder"),
            (lambda: model.process(tmp_path / "absent"), "absent: No such file"),
            (lambda: list(model.stream([tmp_path])), "is a folder"),
            (lambda: model.stream(None), "an iterable of frames"),
            (lambda: model.stream([], ahead=None), "1 or more"),
            (lambda: npucore.open_bundle(None), "path is NoneType"),
            (lambda: npucore.open_bundle(path, options="threads=1"), "Give a dict"),
            (lambda: npucore.open_bundle(path, execute_on=["host"]), "Give a name"),
        ]:
            with pytest.raises(npucore.InputError, match=message):
                slip()
