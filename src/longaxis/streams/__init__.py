"""Data that is read once, in batches: summaries of it that merge."""
