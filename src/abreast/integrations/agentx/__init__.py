"""The official AgentX harness, as an engine and as a source of results and configs.

`driver` runs it with the `config`, `inputs` and `plugin` of a round, and through the `relay` where
limits must hold. `export` reads what it wrote (`rows` and `summary`), both for the driver and for
the `importer` of runs made elsewhere. `conversion` makes a recipe of its config.
"""
