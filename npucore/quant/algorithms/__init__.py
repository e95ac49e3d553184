"""Define the choices for `quantization.algorithms`."""

NEED_MOMENTS = frozenset({"output_fit", "cle", "adaptive_rounding", "bias_correction"})
"""The algorithms that read each layer's input moments, which cost a second pass over the data."""
