"""Findings about the HTTP proxies that lay between abreast and the arms."""

from collections.abc import Iterator

from abreast.analysis.summary import Finding
from abreast.analysis.view import RungView


def find_unlike_proxies(rung: RungView) -> Iterator[Finding]:
    """Tell where an arm and the baseline were not reached through the same proxy, or none."""
    baseline = rung.baseline
    for arm in rung.arms[1:]:
        ours, theirs = arm.data.proxy, baseline.data.proxy
        if (ours and ours.fingerprint) == (theirs and theirs.fingerprint):
            continue
        if ours and theirs:
            gist = "went through another HTTP proxy than the baseline"
            seen = f"`{arm.name}` and `{baseline.name}` went through different HTTP proxies"
        else:
            through, direct = (arm, baseline) if ours else (baseline, arm)
            gist = f"went through {'an' if ours else 'no'} HTTP proxy, unlike the baseline"
            seen = f"`{through.name}` went through an HTTP proxy and `{direct.name}` did not"
        yield arm.finding(
            "unlike_proxies",
            gist,
            f"{seen}, so their difference holds the proxy's delay as well as the arm's own.",
            "Unless that is what you measure, or the gateway uses that proxy itself, give both "
            "arms the same `proxy`, or list both hosts in NO_PROXY.",
        )
