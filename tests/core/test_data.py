import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import npucore
from npucore.data.source import spread
from npucore.data.spec import DataSpec
from npucore.domains.dataset import open_dataset
from npucore.domains.preparer import InputPreparer
from npucore.domains.vision.pipeline import OPERATORS, Pipeline
from npucore.sdk import TensorSpec

pytestmark = pytest.mark.windows
IMAGE = TensorSpec(name="image", dtype="float32", shape=(1, 3, 5, 6))
IDS = TensorSpec(name="in:ids/0", dtype="int64", shape=(1, 4))
SAMPLES = np.random.default_rng(0).normal(size=(11, 1, 3, 5, 6)).astype(np.float32)


@pytest.fixture
def read(tmp_path):
    def read(source, inputs=(IMAGE,), steps=(), **keys):
        spec = DataSpec.model_validate({"path": source, **keys} if keys else source)
        feed = InputPreparer(
            inputs, inputs, pipeline=Pipeline.parse({"preprocess": steps}, OPERATORS, tmp_path)
        )
        samples = list(open_dataset(spec, feed, key="calibration.", scratch=tmp_path))
        assert all(spec.fits(sample[spec.name]) for sample in samples for spec in inputs)
        return np.stack([sample[inputs[0].name] for sample in samples])

    return read


@pytest.mark.parametrize(
    "stored",
    [SAMPLES, SAMPLES[:, 0], SAMPLES.astype(">f8"), np.asfortranarray(SAMPLES)],
    ids=["batched", "unbatched", "big-endian double", "column-major"],
)
def test_one_file_of_stacked_samples(stored, read, tmp_path):
    np.save(tmp_path / "a.npy", stored)
    np.savez(tmp_path / "b.npz", stored)
    np.savez_compressed(tmp_path / "c.npz", labels=np.arange(11), image=stored)
    for name in ("a.npy", "b.npz", "c.npz"):
        np.testing.assert_array_equal(read(tmp_path / name), SAMPLES)
    np.testing.assert_array_equal(read(tmp_path / "c.npz", limit=3), SAMPLES[[0, 3, 7]])


@pytest.mark.parametrize(
    ("suffix", "save"), [("npy", np.save), ("npz", np.savez), ("RAW", lambda p, a: a.tofile(p))]
)
def test_a_folder_reads_in_natural_order_past_litter(suffix, save, read, tmp_path):
    for index, sample in enumerate(SAMPLES):
        save(tmp_path / f"{index}.{suffix}", sample)
    for litter in (f"._0.{suffix}", ".DS_Store", "Thumbs.db", "labels.csv"):
        (tmp_path / litter).write_bytes(b"litter")
    np.testing.assert_array_equal(read(tmp_path), SAMPLES)


def test_an_input_list_from_windows_with_ids_as_float32(read, tmp_path):
    (tmp_path / "raw").mkdir()
    SAMPLES[0].tofile(tmp_path / "raw" / "a b.raw")
    np.float32([101, 7, 0, 3]).tofile(tmp_path / "raw" / "ids.raw")
    lines = "#out\r\n%out\r\n\r\nin:ids/0:=raw\\ids.raw image:=raw/a b.raw\r\n"
    (tmp_path / "input_list.txt").write_bytes(lines.encode("utf-8-sig"))
    assert read(tmp_path / "input_list.txt", (IDS, IMAGE)).tolist() == [[[101, 7, 0, 3]]]


def test_an_input_that_a_line_names_twice_is_refused(read, tmp_path):
    SAMPLES[0].tofile(tmp_path / "a.raw")
    (tmp_path / "list.txt").write_text("image:=a.raw image:=a.raw")
    with pytest.raises(npucore.InputError, match='line 1: input "image" is given twice'):
        read(tmp_path / "list.txt")


def test_native_int32_is_not_misread_as_float32(read, tmp_path):
    ids = IDS.model_copy(update={"dtype": "int32"})
    np.int32([101, 7, 0, 3]).tofile(tmp_path / "ids.raw")
    with pytest.raises(npucore.InputError, match="raw_dtype: native"):
        read(tmp_path, (ids,))
    assert read(tmp_path, (ids,), raw_dtype="native").tolist() == [[[101, 7, 0, 3]]]


def test_an_endless_iterable_stops_at_its_limit(read):
    endless = ({"image": sample} for sample in itertools.cycle(SAMPLES))
    np.testing.assert_array_equal(read({"samples": endless, "limit": 4}), SAMPLES[:4])


def test_channels_last_is_named_and_never_guessed(read, tmp_path):
    np.save(tmp_path / "a.npy", SAMPLES[:, 0].transpose(0, 2, 3, 1))
    with pytest.raises(npucore.InputError, match=r"a\.npy.*\(5, 6, 3\).*calibration\.layout: nhwc"):
        read(tmp_path / "a.npy")
    np.testing.assert_array_equal(read(tmp_path / "a.npy", layout="nhwc"), SAMPLES)


def test_a_bad_sample_is_named_by_file_and_number(read, tmp_path):
    spoilt = SAMPLES.copy()
    spoilt[7, 0, 1, 2, 3] = np.inf
    np.savez(tmp_path / "a.npz", image=spoilt)
    with pytest.raises(npucore.InputError, match=r"a\.npz, sample 7.*infinity"):
        read(tmp_path / "a.npz")


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
@pytest.mark.parametrize("keep", [0, 20, 200, -9])
def test_a_cut_file_is_named(name, keep, read, tmp_path):
    path = tmp_path / name
    (np.save if name == "a.npy" else np.savez)(path, SAMPLES)
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(npucore.InputError, match=name):
        read(path)


def test_pickles_are_never_loaded(read, tmp_path):
    np.save(tmp_path / "a.npy", np.array([{}], object), allow_pickle=True)
    for source in (tmp_path, tmp_path / "a.npy"):
        with pytest.raises(npucore.InputError, match="not a NumPy file of numbers"):
            read(source)


def test_a_stacked_file_is_never_whole_in_memory(tmp_path):
    spec = TensorSpec(name="x", dtype="float32", shape=(1, 10_000))
    np.savez_compressed(tmp_path / "a.npz", x=np.zeros((500, 10_000), np.float32))
    dataset = open_dataset(
        DataSpec(path=tmp_path / "a.npz"),
        InputPreparer([spec], [spec]),
        key="",
        scratch=tmp_path,
    )
    tracemalloc.start()
    count = sum(1 for _ in dataset)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 500
    assert peak < 2_000_000


@given(st.integers(1, 500), st.integers(1, 600))
def test_a_subset_is_distinct_ordered_and_even(count, wanted):
    picks = spread(count, wanted)
    assert len(picks) == min(count, wanted)
    assert set(np.diff([*picks, count])) <= {count // len(picks), count // len(picks) + 1}


def test_images_go_through_the_steps_as_pillow_does_them(read, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 31, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.PNG")
    steps = [
        {"resize": {"short_side": 8, "interpolation": "bicubic"}},
        {"center_crop": [5, 6]},
        {"color_order": "bgr"},
        {"normalize": {"mean": [1, 2, 3], "std": 4}},
    ]
    resized = Image.fromarray(pixels).resize((12, 8), Image.Resampling.BICUBIC)
    expected = (np.asarray(resized.crop((3, 1, 9, 6)), np.float32)[..., ::-1] - [1, 2, 3]) / 4
    np.testing.assert_allclose(read(tmp_path, steps=steps)[0, 0], expected.transpose(2, 0, 1))
    channels_last = IMAGE.model_copy(update={"shape": (1, 5, 6, 3)})
    np.testing.assert_allclose(read(tmp_path, (channels_last,), steps)[0, 0], expected)


def test_images_are_turned_upright_and_deep_ones_scaled(read, tmp_path):
    upright = np.arange(30, dtype=np.uint8).reshape(5, 6)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(upright.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    np.testing.assert_array_equal(read(tmp_path), np.broadcast_to(upright, (2, 1, 3, 5, 6)))


def test_bad_images_are_named(read, tmp_path):
    Image.new("RGB", (60, 50)).save(path := tmp_path / "a.jpg")
    with pytest.raises(npucore.InputError, match=r"a\.jpg: 50 x 60 after preprocess"):
        read(path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(npucore.InputError, match=r"a\.jpg: not an image, or damaged"):
        read(path)
    for side in (10_001, 60_000):
        (tmp_path / "huge.pgm").write_bytes(b"P5 %d %d 255\n" % (side, side))
        with pytest.raises(npucore.InputError, match="limit of 100,000,000 pixels"):
            read(tmp_path / "huge.pgm")
