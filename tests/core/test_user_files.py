"""Texts, images, frames and sounds as users have them are read rightly, or refused for a cause."""

import cv2
import numpy as np
import pytest
import soundfile
from PIL import Image, ImageCms

import npucore
from npucore.data.labels import read_labels, read_texts
from npucore.data.spec import DataSpec
from npucore.domains.audio.domain import Sound
from npucore.domains.audio.files import read_sound
from npucore.domains.audio.settings import Audio
from npucore.domains.dataset import open_dataset
from npucore.domains.domain import Domain
from npucore.domains.preparer import InputPreparer
from npucore.domains.vision.images import read_image
from npucore.domains.vision.pipeline import OPERATORS, Pipeline
from npucore.sdk import TensorSpec, read_text
from support.pictures import noise

IMAGE = TensorSpec(name="x", dtype="float32", shape=(1, 3, 8, 8))
WAVE = TensorSpec(name="x", dtype="float32", shape=(1, 16000))
DARK = np.random.default_rng(0).integers(0, 1400, (8, 8, 3)).astype(np.uint16)
FLOAT = {"quantization": {"precision": "fp32"}}


def dataset_at(path, *steps, spec=IMAGE, audio=None):
    feed = InputPreparer(
        [spec],
        [spec],
        pipeline=Pipeline.parse({"preprocess": steps}, OPERATORS, None),
        domain=Sound(audio, False) if audio else Domain(),
    )
    return open_dataset(DataSpec(path=path), feed, key="", scratch=path)


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_every_form_of_unicode_is_read(encoding, tmp_path):
    (tmp_path / "a.txt").write_bytes("a é\r\n京 ж\r\n".encode(encoding))
    assert read_text(tmp_path / "a.txt", max_bytes=100) == "a é\n京 ж\n"


@pytest.mark.parametrize(
    "last_line",
    [
        "京\n沪\n".encode("gbk"),
        "あ\nい\n".encode("shift_jis"),
        "б\nж\n".encode("cp1251"),  # noqa: RUF001
        "á\næ\n".encode("cp1252"),  # These are the same bytes.
        "数字".encode()[:-1],
    ],
)
def test_an_alphabet_in_a_code_page_or_cut_short_is_refused(last_line, tmp_path):
    (tmp_path / "alphabet.txt").write_bytes(b"a\nb\n" + last_line)
    with pytest.raises(npucore.InputError, match=r"alphabet\.txt, line 3: not UTF-8.*Save it as"):
        Pipeline.parse({"postprocess": [{"ctc_decode": "alphabet.txt"}]}, OPERATORS, tmp_path)


@pytest.mark.parametrize(
    ("text", "symbols"),
    [("a\nb\n   \n\t\n", "ab"), ("a\nb\n \n\n", "ab "), ("a  \n   \nb", "a b")],
)
def test_an_editors_spaces_add_no_symbol_to_an_alphabet(text, symbols, tmp_path):
    (tmp_path / "alphabet.txt").write_text(text)
    steps = Pipeline.parse({"postprocess": [{"ctc_decode": "alphabet.txt"}]}, OPERATORS, tmp_path)
    assert steps.postprocess["ctc_decode"].alphabet == tuple(symbols)


def test_labels_with_wide_digits_or_no_break_spaces_and_without_texts(tmp_path):
    Image.fromarray(noise(8, 8)).save(tmp_path / "a.png")
    dataset, table = dataset_at(tmp_path), tmp_path / "labels.csv"
    table.write_text("file,label\na.png,\N{FULLWIDTH DIGIT TWO}\n", encoding="utf-8")
    assert read_labels(dataset, table, 3) == [2]
    table.write_text("file,text\na.png,AB\N{NO-BREAK SPACE}12\n", encoding="utf-8")
    assert read_texts(dataset, table) == ["AB 12"]
    table.write_text("file,text\na.png,\n", encoding="utf-8")
    with pytest.raises(npucore.InputError, match="column of texts is empty"):
        read_texts(dataset, table)


def test_a_config_with_markdowns_backticks_is_told_so(tmp_path):
    (tmp_path / "a.yaml").write_text("```yaml\nmodel: a.onnx\n```\n")
    with pytest.raises(npucore.InputError, match=r"line 1: .* Remove the lines of backticks"):
        npucore.check(tmp_path / "a.yaml")


def test_a_file_servers_thumbnails_are_no_samples(tmp_path):
    for name in ("a.png", "@eaDir/a.png/SYNOPHOTO_THUMB_M.jpg", "#recycle/b.png", "@Recycle/c.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(8, 8)).save(tmp_path / name)
    dataset = dataset_at(tmp_path)
    assert (dataset.names, dataset.remarks) == (["a.png"], [])


@pytest.mark.parametrize(("step", "other"), [("nv12", "nv21"), ("nv21", "nv12")])
def test_a_frame_of_the_other_format_is_refused(step, other, tmp_path):
    steps = {step: {"size": 8, "matrix": "jpeg"}}
    for suffix in (step, other, "yuv"):
        (tmp_path / f"a.{suffix}").write_bytes(bytes(96))
    for suffix in (step, "yuv"):
        assert len(list(dataset_at(tmp_path / f"a.{suffix}", steps))) == 1
    with pytest.raises(npucore.InputError, match=rf"a\.{other}: .* would swap the colours"):
        list(dataset_at(tmp_path / f"a.{other}", steps))


@pytest.mark.parametrize("beside", [[DARK * 40], [np.uint8(DARK)] * 2], ids=["bright", "8 bits"])
@pytest.mark.parametrize("channels", [0, slice(None)], ids=["grey", "colour"])
def test_a_dark_16_bit_image_is_read_if_its_folder_shows_the_scale(channels, beside, tmp_path):
    cv2.imwrite(tmp_path / "dark.png", DARK[..., ::-1][..., channels])
    with pytest.raises(npucore.InputError, match=r"dark\.png: .* at most 11 bits"):
        read_image(tmp_path / "dark.png", grey=False)
    folder = tmp_path / "set"
    folder.mkdir()
    for number, pixels in enumerate(beside):
        cv2.imwrite(folder / f"{number}.png", pixels)
    dark = (tmp_path / "dark.png").rename(folder / "dark.png")
    expected = np.atleast_3d((DARK if channels else DARK[..., 2]) >> 8)
    np.testing.assert_array_equal(read_image(dark, grey=not channels), expected)


def test_a_dark_16_bit_image_is_read_if_it_shows_the_scale_itself(tmp_path):
    cv2.imwrite(tmp_path / "widened.png", (DARK[..., ::-1] >> 8) * 257)
    np.testing.assert_array_equal(read_image(tmp_path / "widened.png", grey=False), DARK >> 8)
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.fromarray(DARK[..., 0]).save(tmp_path / "edited.png", icc_profile=profile)
    np.testing.assert_array_equal(
        read_image(tmp_path / "edited.png", grey=True), DARK[..., :1] >> 8
    )


def test_a_sensors_12_bits_are_refused_among_ordinary_images(tmp_path):
    for number in range(3):
        Image.fromarray(noise(8, 8)).save(tmp_path / f"{number}.jpg")
    Image.fromarray(noise(8, 8)[..., 0] * np.uint16(16) + 1).save(tmp_path / "sensor.png")
    with pytest.raises(npucore.InputError, match=r"sensor\.png: .* at most 12 bits"):
        read_image(tmp_path / "sensor.png", grey=True)


def tone(hertz, rate):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(rate) / rate)


def decibels_of(sound):
    return 10 * np.log10(np.mean(sound[1000:-1000] ** 2) / 0.125)


@pytest.mark.parametrize("rate", [48000, 44100, 44101])
def test_resampling_keeps_the_top_of_the_band_and_folds_nothing_back(rate, tmp_path):
    def level(hertz):
        soundfile.write(tmp_path / "a.wav", tone(hertz, rate), rate, "FLOAT")
        return decibels_of(read_sound(tmp_path / "a.wav", 16000))

    assert abs(level(7500)) < 0.01
    assert max(level(8100), level(8500), level(9000)) < -75


def test_a_telephones_gsm_wav_is_read(tmp_path):
    soundfile.write(tmp_path / "a.wav", tone(440, 8000), 8000, "GSM610")
    sound = read_sound(tmp_path / "a.wav", 8000)[:8000]
    assert decibels_of(sound - tone(440, 8000)) < -15


@pytest.mark.parametrize("given", ["", "memo.m4a", "input_list.txt"])
def test_an_m4a_file_is_named_as_a_sound_to_convert(given, tmp_path):
    (tmp_path / "memo.m4a").write_bytes(b"\0\0\0\x1cftypM4A " + bytes(64))
    (tmp_path / "input_list.txt").write_text("memo.m4a\n")
    with pytest.raises(
        npucore.InputError, match=r"memo\.m4a: .* \.m4a sounds\. Convert them to WAV"
    ):
        list(dataset_at(tmp_path / given, spec=WAVE, audio=Audio(rate=16000)))


def test_an_opened_bundle_refuses_raw_pixels_and_foreign_files(workspace):
    steps = [{"normalize": {"mean": 128, "std": 64}}]
    npucore.build(workspace.config("ort", preprocess=steps, **FLOAT), workspace.out)
    pixels = noise(8, 8).transpose(2, 0, 1)[None]
    (workspace.path / "photo.heic").write_bytes(bytes(64))
    with npucore.open_bundle(workspace.out / "ort") as model:
        name = model.inputs[0].name
        for call in (model.run, model.step, model.process):
            for raw in (pixels, np.float32(pixels) * 0.999, pixels // 32):
                with pytest.raises(npucore.InputError, match="holds raw pixels"):
                    call({name: raw})
        (expected,) = model.process(noise(8, 8)).values()
        (actual,) = model.run({name: (np.float32(pixels) - 128) / 64}).values()
        np.testing.assert_array_equal(actual, expected)
        with pytest.raises(npucore.InputError, match=r"photo\.heic: not a kind of file"):
            model.process(workspace.path / "photo.heic")
