"""What users call. Each function checks its arguments, and hands the work to the current session's tracer or engine."""
