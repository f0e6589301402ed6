"""NeMo Gym, as an engine and as a source of results.

`driver` runs it. `results` reads what it wrote, both for the driver and for the `importer`, which
compares each `condition` of a comparison made elsewhere.
"""
