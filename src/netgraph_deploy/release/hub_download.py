"""Downloads the files of one commit of a Hub repository, through the Hub client and its cache."""

import logging
import os
import re
from contextlib import suppress
from pathlib import Path

from huggingface_hub import (
    constants,
    errors,
    get_hf_file_metadata,
    get_token,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)

from netgraph_deploy.errors import NetGraphError, NotFoundError, SetupError, add_error_context
from netgraph_deploy.files.cache_directory import get_cache_directory
from netgraph_deploy.settings import DEFAULT_SOURCE, LOGGER_NAME

REQUEST_TIMEOUT_SECONDS = 5.0
_COMMIT_HASH = re.compile(r"[0-9a-f]{40}")
_logger = logging.getLogger(LOGGER_NAME)


def _is_writable(directory: str) -> bool:
    if directory.startswith("~"):  # the user has no home directory
        return False
    with suppress(OSError):
        Path(directory).mkdir(parents=True, exist_ok=True)
    return os.path.isdir(directory) and os.access(directory, os.W_OK | os.X_OK)  # noqa: PTH112 (never raises)


def _select_cache_directory(repository: str) -> Path:
    """The client's, unless it neither contains the repository nor is writable."""
    directory = constants.HF_HUB_CACHE
    if not _is_writable(directory) and os.path.isdir(f"{directory}/models--{repository.replace('/', '--')}"):  # noqa: PTH112
        return Path(directory)
    if not _is_writable(os.environ.get("HF_XET_CACHE", constants.HF_XET_CACHE)):  # the native downloader's directory
        os.environ["HF_XET_CACHE"] = str(get_cache_directory("xet"))
    return Path(directory) if _is_writable(directory) else get_cache_directory("hub")


def _read_token() -> str | bool:
    try:
        return get_token() or False
    except OSError:  # HOME is another user's directory
        return False


def _summarize_error(error: Exception) -> str:
    if isinstance(error, errors.HfHubHTTPError):
        return f"status {error.response.status_code}"
    if isinstance(error, errors.OfflineModeIsEnabled):
        return "HF_HUB_OFFLINE is set"
    return str(error).strip().partition("\n")[0] or type(error).__name__


class HubDownloader:
    """The first file resolves the revision to a commit, so a concurrent push cannot mix two versions."""

    def __init__(self, repository: str, revision: str) -> None:
        with add_error_context(f"{repository} is not a valid Hub id"):
            hf_hub_url(repository, "")
        self._repository, self._revision = repository, revision
        self._cache_directory, self._token = _select_cache_directory(repository), _read_token()
        self._failure: Exception | None = None
        """Why the Hub is unavailable. After one failure, only the cache is used."""

    def fetch_file(self, name: str) -> Path:
        if isinstance(path := self._fetch_entry(name), str):
            return Path(path)
        if self._failure:
            raise self._create_error(self._failure) from self._failure
        raise NotFoundError(
            f"the Hub repository {self._repository} has no file {name}; "
            f"specify a release, or a checkpoint as hf://{self._repository}/PATH"
        )

    def fetch_optional_file(self, *alternatives: str) -> None:
        """Fetch the first that exists."""
        entries = []
        for name in alternatives:
            entries.append(self._fetch_entry(name))
            if isinstance(entries[-1], str):
                return
        if self._failure and None in entries:
            cause = _summarize_error(self._failure)
            _logger.warning("%s is not cached and the Hub is unavailable (%s); skipping it.", alternatives[0], cause)

    def _get_cached_entry(self, name: str) -> object:
        """A path, None if the cache has no record, or another object if it records that the file does not exist."""
        return try_to_load_from_cache(self._repository, name, self._cache_directory, self._revision)

    def _fetch_entry(self, name: str) -> object:
        is_cached = _COMMIT_HASH.fullmatch(self._revision) and self._get_cached_entry(name) is not None
        if not is_cached and not self._failure:
            self._download_file(name)
        entry = self._get_cached_entry(name)
        if isinstance(entry, str) and self._failure and not _COMMIT_HASH.fullmatch(self._revision):
            commit, cause = Path(entry).parents[name.count("/")].name, _summarize_error(self._failure)
            message = "Using the cached commit %s of %s@%s, which may be outdated: the Hub is unavailable (%s)."
            _logger.warning(message, commit[:12], self._repository, self._revision, cause)
            self._revision = commit
        return entry

    def _request_commit(self, name: str) -> str | None:
        """The client would hide a failure if the file is cached, and otherwise retry it for minutes."""
        try:
            url = hf_hub_url(self._repository, name, revision=self._revision)
            commit = get_hf_file_metadata(url, self._token, REQUEST_TIMEOUT_SECONDS).commit_hash
        except errors.RemoteEntryNotFoundError as error:
            return str(error.response.headers.get(constants.HUGGINGFACE_HEADER_X_REPO_COMMIT, self._revision))
        except errors.RevisionNotFoundError as error:
            raise NotFoundError(f"the Hub repository {self._repository} has no revision {self._revision}") from error
        except Exception as error:  # the client raises its HTTP library's errors as well as its own
            self._failure = error
            return None
        if commit is None:
            self._failure = errors.FileMetadataError("the response is not a Hub's; check HF_ENDPOINT and the proxy")
        return commit

    def _download_file(self, name: str) -> None:
        if commit := self._request_commit(name):
            # By the revision's name first, so that the client records its commit for offline use.
            for revision in dict.fromkeys((self._revision, commit)):
                try:
                    hf_hub_download(
                        self._repository, name, revision=revision, cache_dir=self._cache_directory, token=self._token
                    )
                except errors.RemoteEntryNotFoundError:
                    break  # the client has recorded the absence
                except Exception as error:
                    raise self._create_error(error) from error
            self._revision = commit

    def _create_error(self, error: Exception) -> NetGraphError:
        repository, detail = self._repository, _summarize_error(error)
        log_in = "run `hf auth login` or set HF_TOKEN"
        if isinstance(error, OSError) and error.errno and error.filename:
            return SetupError(f"cannot write to the Hub cache ({error}); set HF_HUB_CACHE to a writable directory")
        if isinstance(error, errors.GatedRepoError):
            cause = f"the Hub repository {repository} is gated; request access on its page, then {log_in}"
        elif isinstance(error, errors.RepositoryNotFoundError):
            cause = f"the Hub has no public repository {repository}; check the name, or for a private one {log_in}"
        elif isinstance(error, errors.HfHubHTTPError) and error.response.status_code in (401, 403):
            cause = f"access to the Hub repository {repository} was denied ({detail}); check the proxy, or {log_in}"
        elif isinstance(error, errors.OfflineModeIsEnabled):
            cause = f"{repository} is not cached, and {detail}; unset it"
        else:
            cause = f"the Hub did not provide {repository} ({detail}); check the connection"
        sample_hint = ", or try the untrained source `sample`" if repository == DEFAULT_SOURCE else ""
        return NotFoundError(f"{cause}. You can also download the files and specify their path{sample_hint}")
