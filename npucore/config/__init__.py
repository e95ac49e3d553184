"""This package reads what the user typed, and resolves it to rows."""
