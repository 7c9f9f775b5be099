"""Finding the rows that a robust fit leaves out. The fit of the others is an ordinary one.

`rounds` runs the search. `bulk` and `splits` judge rows by their few leading scores, on the host.
"""
