"""This package works out the `shapes`, `constants` and `outputs` that `init` proposes."""
