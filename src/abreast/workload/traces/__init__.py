"""Recorded agent sessions in, turns with prompts of the same shape out."""
