"""This package finds plugins by name with stevedore, and composes their hooks with pluggy."""
