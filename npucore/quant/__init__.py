"""This package is the quantization engine: statistics, algorithms, the plan and its writers."""
