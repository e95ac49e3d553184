"""This package holds the types that every layer shares. It loads neither ONNX nor a runtime."""
