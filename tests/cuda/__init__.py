"""The CUDA path: against a test double, against the real wheel, and on a card."""
