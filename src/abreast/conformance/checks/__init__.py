"""Every check, in the order that reports list them."""

from abreast.conformance.checks import (
    buffering,
    caching,
    faults,
    latency,
    parameters,
    prompts,
    replies,
    usage,
)

CHECKS = (
    *buffering.CHECKS,
    *parameters.CHECKS,
    *prompts.CHECKS,
    *caching.CHECKS,
    *replies.CHECKS,
    *usage.CHECKS,
    *faults.CHECKS,
    *latency.CHECKS,
)
