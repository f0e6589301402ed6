"""Graded tasks: questions in, prompts and rewards out."""
