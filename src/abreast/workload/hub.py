"""Fetch a tokenizer from the Hugging Face Hub: the only use of the network in this package."""

from pathlib import Path

from abreast.errors import InputError


def download_tokenizer(name: str) -> Path:
    """Return the cached `tokenizer.json` of `OWNER/NAME` or `OWNER/NAME@REVISION`."""
    from huggingface_hub import hf_hub_download  # slow to import, and seldom needed

    repository, _, revision = name.partition("@")
    try:
        return Path(hf_hub_download(repository, "tokenizer.json", revision=revision or None))
    except Exception as error:  # the hub's errors share no base class, and vary with its version
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(
            f"cannot fetch tokenizer.json from the Hugging Face Hub: {reason}",
            place=f"tokenizer {name}",
            fix="Check the name and the network, set HF_TOKEN for a gated model, "
            "or give the path of a local tokenizer.json.",
        ) from None
