"""This package turns the config's `backends` into validated rows, each with its plugins."""
