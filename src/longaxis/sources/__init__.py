"""The data as blocks: tables read containers, and sources present the matrix D to solvers."""
