"""What users do with a result: save it, summarise it and tabulate it."""
