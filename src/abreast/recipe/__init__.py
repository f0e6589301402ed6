"""The recipe: what a benchmark is, as its user wrote it down.

It is parsed, resolved against defaults, checked and digested here. Nothing is sent or started.
"""
