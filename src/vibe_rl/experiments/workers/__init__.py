"""The places where jobs run: threads, processes and Ray."""
