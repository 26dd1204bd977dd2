"""Logged steps: their files, and the way between those and an agent's transitions."""
