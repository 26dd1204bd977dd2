"""Sharing and profiling compiled programs."""
