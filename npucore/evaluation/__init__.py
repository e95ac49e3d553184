"""This package runs rows on the evaluation set, and scores them against the float model."""
