"""One run on many devices and processes."""
