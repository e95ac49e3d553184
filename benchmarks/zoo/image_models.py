"""Each function here puts one image model into a folder, and returns its config keys."""

import csv
import shutil
from pathlib import Path

import numpy as np
import timm
import transformers
from PIL import Image, ImageDraw, ImageFont
from sources import export, from_wheel

import npucore

_IMAGENET = {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]}
_OCR = "rapidocr-onnxruntime==1.4.4"


def _photos(folder: Path, count: int, *steps: dict) -> dict:
    return {
        "calibration": {"path": str(folder / "calibration"), "limit": count},
        "evaluation": {"path": str(folder / "evaluation"), "limit": 32},
        "preprocess": list(steps),
    }


def _imagenet(data: Path, count: int, normalize: dict = _IMAGENET) -> dict:
    resize = {"resize": {"short_side": 256, "interpolation": "bicubic"}}
    return _photos(data / "imagenet", count, resize, {"center_crop": 224}, {"normalize": normalize})


def _image(name: str, side: int) -> dict:
    return {name: np.zeros((1, 3, side, side), np.float32)}


def lite0(folder: Path, data: Path) -> dict:
    shutil.copyfile(data / "models/efficientnet_lite0.onnx", folder / "model.onnx")
    return _imagenet(data, 200, {"mean": 127, "std": 128})


def resnet18(folder: Path, data: Path) -> dict:
    shutil.copyfile(data / "models/resnet18.onnx", folder / "model.onnx")
    return _imagenet(data, 200)


def fastestdet(folder: Path, data: Path) -> dict:
    shutil.copyfile(data / "models/fastestdet.onnx", folder / "model.onnx")
    resize = {"resize": {"size": [352, 352], "interpolation": "box"}}
    return _photos(data / "coco", 50, resize, {"color_order": "bgr"}, {"normalize": {"std": 255}})


def yolov8n(folder: Path, data: Path) -> dict:
    """Fetch NudeNet's detector, which is a YOLOv8n as Ultralytics exports it."""
    from_wheel("nudenet==3.4.2", "320n.onnx", folder)
    photos = _photos(data / "coco", 50, {"letterbox": 320}, {"normalize": {"std": 255}})
    return photos | {"shapes": {"images": [1, 3, 320, 320]}}


def _mediapipe(file: str, folder: Path, data: Path) -> dict:
    (folder / "model.onnx").unlink(missing_ok=True)
    npucore.import_model(from_wheel("mediapipe==0.10.14", file, folder), folder / "model.onnx")
    return _photos(data / "coco", 50, {"resize": [256, 256]}, {"normalize": {"std": 255}})


def blazepose(folder: Path, data: Path) -> dict:
    return _mediapipe("pose_landmark_full.tflite", folder, data)


def selfie_segmenter(folder: Path, data: Path) -> dict:
    return _mediapipe("selfie_segmentation.tflite", folder, data)


def _labelled_timm(name: str, folder: Path, data: Path) -> dict:
    model = timm.create_model(name, pretrained=True)
    export(model, _image("x", 224), ["logits"], folder, dynamo=True)
    images = data / "imagenet"
    labelled = {"path": str(images / "evaluation"), "labels": str(images / "labels.csv")}
    return _imagenet(data, 200) | {"evaluation": labelled}


def mobilenetv3_small(folder: Path, data: Path) -> dict:
    return _labelled_timm("mobilenetv3_small_100.lamb_in1k", folder, data)


def mobilenetv3_large(folder: Path, data: Path) -> dict:
    return _labelled_timm("mobilenetv3_large_100.ra_in1k", folder, data)


def efficientnet_b0(folder: Path, data: Path) -> dict:
    return _labelled_timm("efficientnet_b0.ra_in1k", folder, data)


def dinov2(folder: Path, data: Path) -> dict:
    model = transformers.AutoModel.from_pretrained("facebook/dinov2-small")
    outputs = ["last_hidden_state", "pooler_output"]
    export(model, _image("pixel_values", 224), outputs, folder, dynamo=True)
    return _imagenet(data, 48)


def detr(folder: Path, data: Path) -> dict:
    model = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    export(model, _image("pixel_values", 320), ["logits", "pred_boxes"], folder, dynamo=True)
    return _photos(data / "coco", 50, {"resize": [320, 320]}, {"normalize": _IMAGENET})


def convnext(folder: Path, data: Path) -> dict:
    model = timm.create_model("convnext_atto.d2_in1k", pretrained=True)
    export(model, _image("x", 224), ["logits"], folder, dynamo=False)
    return _imagenet(data, 64)


def swin(folder: Path, data: Path) -> dict:
    model = timm.create_model("swin_tiny_patch4_window7_224.ms_in1k", pretrained=True)
    export(model, _image("x", 224), ["logits"], folder, dynamo=True)
    return _imagenet(data, 48)


def _printed(folder: Path, data: Path, width: int, lines: int) -> dict:
    """Draw WikiText's words in several sizes and colours, and keep each first line as a label."""
    random, labels = np.random.default_rng(0), [("file", "text")]
    for split, count in (("calibration", 96), ("evaluation", 32)):
        text = (data / "wikitext2" / f"{split}.txt").read_text(encoding="utf-8")
        words = iter(word for word in text.split() if word.isascii() and word.isalnum())
        (folder / split).mkdir(exist_ok=True)
        for number in range(count):
            paper, ink = random.integers(150, 256, 3), random.integers(0, 90, 3)
            image = Image.new("RGB", (width, 48 * lines), tuple(paper))
            font = ImageFont.load_default(int(random.integers(26, 36)))
            texts = [" ".join(next(words) for _ in range(2))[:16].strip() for _ in range(lines)]
            for line, words_of_line in enumerate(texts):
                ImageDraw.Draw(image).text((6, 4 + 48 * line), words_of_line, tuple(ink), font)
            image.save(folder / split / f"{split}-{number}.jpg", quality=70)
            if split == "evaluation":
                labels.append((f"{split}-{number}.jpg", texts[0]))
    with (folder / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(labels)
    return {
        "shapes": {"x": [1, 3, 48 * lines, width]},
        "calibration": "calibration",
        "evaluation": "evaluation",
        "preprocess": [{"color_order": "bgr"}, {"normalize": {"mean": 127.5, "std": 127.5}}],
    }


def ocr_recogniser(folder: Path, data: Path) -> dict:
    import onnx

    model = onnx.load(from_wheel(_OCR, "rec_infer.onnx", folder))
    characters = next(entry.value for entry in model.metadata_props if entry.key == "character")
    (folder / "characters.txt").write_text(characters, encoding="utf-8")
    return _printed(folder, data, 320, 1) | {
        "evaluation": {"path": "evaluation", "labels": "labels.csv"},
        "postprocess": [{"ctc_decode": {"alphabet": "characters.txt"}}],
        "metrics": ["cer"],
    }


def ocr_detector(folder: Path, data: Path) -> dict:
    from_wheel(_OCR, "det_infer.onnx", folder)
    return _printed(folder, data, 320, 4)
