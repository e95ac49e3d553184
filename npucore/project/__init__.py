"""This package opens a config: it normalises the model, and opens the data."""
