"""Convert other frameworks' models to ONNX, with their established converters."""

from collections.abc import Mapping

from npucore.contracts.extension import Importer
from npucore.importers.hugging_face import ImageModelFolder
from npucore.importers.pytorch import ExportedProgram
from npucore.importers.tensorflow import FrozenGraph, Keras, SavedModel
from npucore.importers.tflite import TfLite

IMPORTERS: Mapping[str, Importer] = {
    "PyTorch": ExportedProgram(),
    "TensorFlow SavedModel": SavedModel(),
    "TensorFlow frozen graph": FrozenGraph(),
    "Keras": Keras(),
    "TFLite": TfLite(),
    "Hugging Face": ImageModelFolder(),
}
