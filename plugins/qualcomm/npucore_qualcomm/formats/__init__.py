"""This package reads and writes Qualcomm's files, and maps their tensors to the user's."""
