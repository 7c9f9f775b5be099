"""The input as it is stored: one reader for each kind of container."""
