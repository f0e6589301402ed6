"""Every check, in the order that reports list them."""

from abreast.conformance.checks import buffering, caching, faults, latency, replies, requests

CHECKS = tuple(
    check
    for family in (buffering, requests, caching, replies, faults, latency)
    for check in family.CHECKS
)
