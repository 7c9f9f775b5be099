"""What users call. It checks the arguments, calls the engine, and presents the results."""
