"""Recorded agent sessions in, turns with prompts of the same shape out.

`formats/` give Weka JSON, which `weka` checks into a `Trace`. `streams` and `plan` make a `Session`
of that, and `corpus` keeps them all. Then `entries` says where a timed run enters a session,
`player` when each turn is due, and `prompts` what it says. `distill` writes a smaller corpus.
"""
