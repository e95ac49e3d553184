"""This package checks and compiles models with the libraries in Qualcomm's wheel."""
