"""Measure how much of an error in each tensor reaches the model's outputs."""
