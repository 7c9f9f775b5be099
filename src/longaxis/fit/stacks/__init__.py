"""A fit of each of many small matrices at once."""
