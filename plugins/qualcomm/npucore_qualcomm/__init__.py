"""What the `qnn` and `snpe` backends share, since SNPE 2 is built on QNN. Not for other plugins."""
