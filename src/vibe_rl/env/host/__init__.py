"""Gymnasium environments, which step in Python and not in compiled code."""
