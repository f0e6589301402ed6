"""NeMo Gym, as an engine and as a source of results.

`driver` runs it as `invocation` lays out. `results` reads the `rows` that it wrote, both for the
driver and for the `importer`, which compares each `condition` of a comparison made elsewhere.
"""
