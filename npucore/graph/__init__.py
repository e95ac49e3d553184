"""This package loads, normalises, splits and runs ONNX graphs."""
