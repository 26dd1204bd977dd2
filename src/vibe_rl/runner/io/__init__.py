"""What a run writes and shows: its files, log rows and progress."""
