"""What users can watch in a run: records, and rules that stop it."""
