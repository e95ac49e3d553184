"""This package loads Qualcomm's libraries into this process."""
