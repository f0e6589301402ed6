"""OpenAgents, as a `provider` that only its entry point leads to.

Through the `client`, the `catalog` gives a run its models, and tells which API is served. The key
API has `key_catalog`, and `keys` for its limits and ledger. The grant API has `grant_catalog` and
`grants`; its `transcript` tells a run's progress as a thread, and its `gym` takes results.
"""
