"""This package renders each result as one self-contained HTML page."""
