"""This package uses the machine: worker processes, vendor tools, adb, the cache and files."""
