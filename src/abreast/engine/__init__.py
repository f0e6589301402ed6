"""Play one arm's share of a round, within its limits and the run's budget.

`native` takes a round through its steps, in which `lanes` or `rollouts` say what to send and when.
The `sender` has each request admitted, sends it over the wire and makes a record of it.
Before any of that, `probes` try each route, and `adapting` fits its requests to what it accepts.
"""
