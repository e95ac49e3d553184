"""The `litert` backend: a .tflite file, run by LiteRT on this machine."""

from npucore_litert.backend import LiteRtBackend

__all__ = ["LiteRtBackend"]
