"""The Python side of twinrun."""
