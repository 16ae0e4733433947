"""Releases and checkpoints on the Hugging Face Hub."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from netgraph_deploy.errors import InputError
from netgraph_deploy.files.checksums import CHECKSUMS_FILE
from netgraph_deploy.release.checkpoint import CHECKPOINT_SUFFIXES
from netgraph_deploy.release.directory import CONFIG_FILE, GOLDENS_FILES, VOCABULARY_FILE, WEIGHTS_FILE
from netgraph_deploy.settings import DEFAULT_SOURCE

HUB_SCHEME = "hf://"
PINNED_REVISION = "a8351e8b43572fe262a2ae93c5dac745ea3a2e7b"
PINNED_HASHES = {
    WEIGHTS_FILE: "d5ee8323ccca11f18b1667bc2312407d9d5696b6dacf7243d9a30461cdc29b56",
    VOCABULARY_FILE: "9b8ecf250963bbdbb4c18560d037e3ed547cbb154275188ac363bbcf07f0127d",
    CONFIG_FILE: "6b48d3de2bc4c40b7b2f68d52823a276ec777a68908c03ab11a58206c2d77b10",
    GOLDENS_FILES[0]: "46d5949bb97528a1e0ea02ae255c22287fcc49d84a77feef778f2e1eb08318c8",
}

REPOSITORY_PATTERN = r"\w[\w.-]*/\w[\w.-]*"
_RELEASE_URL = re.compile(rf"{HUB_SCHEME}({REPOSITORY_PATTERN})(?:@(\S+?))?/?", re.ASCII)
_CHECKPOINT_URL = re.compile(rf"{HUB_SCHEME}({REPOSITORY_PATTERN})(?:@(refs/pr/\d+|[^/\s]+))?/(.+)", re.ASCII)


class HubLocation(NamedTuple):
    repository: str
    revision: str
    checkpoint: str | None
    """A file's path in the repository. None names the release at its root."""


def parse_hub_url(url: str) -> HubLocation:
    if ".." not in url.split("/"):
        if url.endswith(CHECKPOINT_SUFFIXES) and (match := _CHECKPOINT_URL.fullmatch(url)):
            return HubLocation(match[1], match[2] or "main", match[3])
        if match := _RELEASE_URL.fullmatch(url):
            default_revision = PINNED_REVISION if match[1] == DEFAULT_SOURCE else "main"
            return HubLocation(match[1], match[2] or default_revision, None)
    raise InputError(
        f"{url} is neither a release, {HUB_SCHEME}owner/name[@revision], nor a checkpoint, "
        f"{HUB_SCHEME}owner/name[@revision]/path with one of the suffixes {', '.join(CHECKPOINT_SUFFIXES)}"
    )


def download_checkpoint(location: HubLocation) -> Path:
    from netgraph_deploy.release.hub_download import HubDownloader

    return HubDownloader(location.repository, location.revision).fetch_file(str(location.checkpoint))


def download_release(location: HubLocation) -> tuple[Path, Mapping[str, str]]:
    """Fetch the files that an export reads. Returns their directory, and their pinned hashes if there are any."""
    from netgraph_deploy.release.hub_download import HubDownloader

    pinned = PINNED_HASHES if (location.repository, location.revision) == (DEFAULT_SOURCE, PINNED_REVISION) else {}
    downloader = HubDownloader(location.repository, location.revision)
    directory = downloader.fetch_file(CONFIG_FILE).parent
    if pinned:
        downloader.fetch_file(GOLDENS_FILES[0])
    else:
        # Optional files precede the weights, so an interrupted download cannot pass for a release without them.
        downloader.fetch_optional_file(CHECKSUMS_FILE)
        downloader.fetch_optional_file(*GOLDENS_FILES)
    for name in (VOCABULARY_FILE, WEIGHTS_FILE):
        downloader.fetch_file(name)
    return directory, pinned
