"""This package has the rewrites that keep a float model's outputs, one in each file."""
