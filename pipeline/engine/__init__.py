"""Running a study: planning, fitting and evaluating its models, and storing the results."""
