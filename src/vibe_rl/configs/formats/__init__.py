"""The readers of config files."""
