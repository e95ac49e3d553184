"""This package writes single nodes in other operators that compute the same. See `table.py`."""
