"""Pure functions from a run's evidence to its summary, in steps that `summarise` takes in turn.

`arranged` folds the records into a `table` and a `tally` for each point, with what `tapped` joins
to them and less what `doubts` shows to be false. `facts` settles what the figures depend on, such
as queueing, and `figures` works them out. `findings` only read the result, `gates` judge it, and
`verdict` sums the gates up.

Beside those steps, `plan` looks ahead of a run, and `diff` and `regression` compare two.
"""
