"""Measure what the hop between a coding agent and its model really costs."""
