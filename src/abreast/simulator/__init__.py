"""A simulated model server, with a router and gateways of known faults in front of it.

It is a target whose true times and counts are known, and uses none of the code that measures it.
"""
