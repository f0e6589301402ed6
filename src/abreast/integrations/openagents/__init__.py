"""OpenAgents, as a `provider` that only its entry point leads to.

Through the `client`, the `catalog` gives a run its models, `grants` its credentials and ledger,
`transcript` tells its progress as a thread, and `gym` takes its results.
"""
