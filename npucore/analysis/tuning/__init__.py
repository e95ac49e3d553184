"""This package searches for the cheapest recipe that passes the gates."""
