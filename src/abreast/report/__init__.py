"""Say what a summary, a diff or a plan says. None of their figures is computed here.

A `*_report` function lays a result out as a `document`, which `terminal`, `markdown` and `html`
write. `junit`, `csv_export` and `inferencex` write results for programs.
"""
