"""This package reads datasets and labels, one sample at a time."""
