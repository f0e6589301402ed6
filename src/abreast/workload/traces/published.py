"""The published trace corpora, which may be named without their address on the hub."""

from abreast.files.hub_address import HUB_PREFIX

AGENTX_MINI = "SocialLocalMobile/agentx-mini"
SEMIANALYSIS = "semianalysisai/cc-traces-weka-"  # then a release, such as 062126 or 062126-256k


def traces_address(name: str) -> str | None:
    """Return the hub address that a name stands for, or None if it can only be a path.

    A published corpus goes by its name, with or without its owner, and may have an `@REVISION`.
    """
    if name.startswith(HUB_PREFIX):
        return name
    repository, at, revision = name.partition("@")
    if repository in (AGENTX_MINI, AGENTX_MINI.partition("/")[2]):
        return f"{HUB_PREFIX}datasets/{AGENTX_MINI}{at}{revision}"
    for stem in (SEMIANALYSIS, SEMIANALYSIS.partition("/")[2]):
        release = repository.removeprefix(stem)
        if release != repository and release.replace("-", "").isalnum():
            return f"{HUB_PREFIX}datasets/{SEMIANALYSIS}{release}{at}{revision}"
    return None
