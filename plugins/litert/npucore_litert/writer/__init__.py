"""Write a .tflite file straight from npucore's plan. The `ethosu` backend shares this."""

from npucore_litert.writer.emitter import sizes
from npucore_litert.writer.flatbuffer import SIGNATURE, serialised
from npucore_litert.writer.lowering import lower
from npucore_litert.writer.subgraph import Operator, Subgraph

__all__ = ["SIGNATURE", "Operator", "Subgraph", "lower", "serialised", "sizes"]
