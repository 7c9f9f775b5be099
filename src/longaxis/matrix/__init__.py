"""D, the weighted, centred and scaled table, as the operations that solvers need."""
