"""Run graded tasks through NeMo Gym, and read the folders that it writes."""
