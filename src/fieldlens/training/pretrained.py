"""Where a backbone's starting weights come from."""

import logging
from pathlib import Path

import huggingface_hub as hub

from fieldlens.core.errors import InputError
from fieldlens.networks.timm_backbone import backbone_config

log = logging.getLogger(__name__)

_FILE = "model.safetensors"
_TIMEOUT_SECONDS = 8


class HubUnreachableError(InputError):
    """Pretrained weights are neither cached nor downloadable."""


def find_backbone_weights(backbone: str, choice: str) -> Path | None:
    """The file that `choice` ("imagenet", "random" or a path) stands for."""
    if choice == "random":
        return None
    if choice != "imagenet":
        if not Path(choice).expanduser().is_file():
            raise InputError(
                f"{choice}: no such file; backbone_weights is a path, imagenet or random"
            )
        return Path(choice).expanduser()
    repository = backbone_config(backbone).hf_hub_id
    if not repository:
        raise InputError(f"{backbone} has no published weights; set backbone_weights")
    cached = hub.try_to_load_from_cache(repository, _FILE)
    if isinstance(cached, str):
        return Path(cached)
    url = hub.hf_hub_url(repository, _FILE)
    try:
        # One short try first: the download itself retries for minutes.
        hub.get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS)
        log.info("downloading the backbone's ImageNet weights, once")
        return Path(hub.hf_hub_download(repository, _FILE))
    except Exception as error:  # which errors depends on the hub client's HTTP library
        raise HubUnreachableError(
            f"cannot download {url} ({type(error).__name__}). Use a mirror, as in "
            f"HF_ENDPOINT=https://hf-mirror.com, or copy the file from another machine and add "
            f"--set backbone_weights=PATH"
        ) from None
