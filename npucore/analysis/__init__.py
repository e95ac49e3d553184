"""This package explains lost accuracy (`diagnosis`), and wins it back (`tuning`)."""
