"""Pure functions from a run's evidence to its summary, in steps that `summarise` takes in turn.

`arranged` folds the records into columns. `facts` settles what the figures depend on, such as
buffering. `figures` works them out. `findings` only read the result, and `gates` give the verdict.
"""
