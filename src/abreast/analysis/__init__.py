"""Pairing, statistics, cost, findings and gates: pure functions of a run's evidence."""
