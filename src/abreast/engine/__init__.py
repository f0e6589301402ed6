"""Schedule rounds and lanes, hold limits and budgets, and run services."""
