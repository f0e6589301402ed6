"""Graded tasks: coverage, reward, and whether routing pays."""
