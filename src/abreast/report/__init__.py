"""Say what a summary, a diff or a plan says. None of their figures is computed here.

A `*_report` function lays a result out as a `document`, which `terminal`, `markdown` and `html`
write. `screen` is the short form of `run_report`, and both open with the words of `answer`,
which `claims` and `reward_claims` hold to their intervals.
`junit`, `csv_export` and `inferencex` write results for programs.
"""
