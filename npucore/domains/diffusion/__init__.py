"""Stable Diffusion 3: its models as ONNX, and the loop that the host runs around them."""
