"""Gateway checks: a scripted, recording upstream, and what a faithful gateway does before it.

`outgoing` writes a request, `probe` sends it, `upstream` answers it and `strict_reader` reads the
reply, by the grammars in `streams`. Each of the `checks` compares the two sides, `rig` starts the
servers, and `runner` runs the checks in turn.

The request checks share one comparison. `agent_requests` writes any set of `features`, and
`trials` sends, blames and shrinks them. `comparison` finds the `changes` that are not `harmless`,
in the `meaning` if the API is another.
"""
