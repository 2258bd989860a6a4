"""Read logs, and save and load."""
