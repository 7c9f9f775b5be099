"""Shared by the tests, the regression grid and the benchmarks."""
