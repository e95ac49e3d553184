"""This package builds and runs models with the command-line tools of Qualcomm's SDKs."""
