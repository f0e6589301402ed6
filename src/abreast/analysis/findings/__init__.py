"""Named diagnoses. Each module looks for one family of faults."""
