"""Spread a round's lanes over processes, here or on a Ray cluster.

The coordinator is the process that the user started. It keeps the run folder, the limits, the
budget and the stop. A worker only builds, sends and times requests.
"""
