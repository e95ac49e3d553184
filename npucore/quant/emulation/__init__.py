"""Compute on the CPU what a target would, to the last bit where its plugin knows how."""
