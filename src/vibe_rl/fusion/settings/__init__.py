"""Reads FUSION's settings, and translates them into this library's configs."""
