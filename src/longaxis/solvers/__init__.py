"""One method a file. Each has solve(source, goal, step, previous), which gives a Solution."""
