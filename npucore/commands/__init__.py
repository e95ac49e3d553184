"""This package has one file for each public function. Each calls one package, and writes files."""
