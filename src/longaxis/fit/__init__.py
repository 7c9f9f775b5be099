"""Plan, solve, check, escalate and finish, for a table or for a stream."""
