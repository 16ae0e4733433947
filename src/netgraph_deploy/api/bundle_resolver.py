"""Opens the bundle at a location. A source is exported to the cache directory first."""

import logging
from contextlib import suppress
from pathlib import Path

from netgraph_deploy.bundle.reader import Bundle, is_model_location, open_bundle
from netgraph_deploy.bundle.writer import install_bundle
from netgraph_deploy.errors import InputError, require_choice
from netgraph_deploy.files.cache_directory import create_cache_key, use_cache_entry
from netgraph_deploy.release.source import Location, find_source, resolve_location
from netgraph_deploy.settings import LOGGER_NAME, Precision

_logger = logging.getLogger(LOGGER_NAME)


def _export_to_cache(location: Path | str, precision: Precision) -> Bundle:
    source = find_source(location)

    def open_or_export(entry: Path) -> Bundle:
        with suppress(FileNotFoundError, InputError):
            if (bundle := open_bundle(entry)).directory:
                return bundle
        from netgraph_deploy.api.bundle_builder import build_bundle

        _logger.info("Exporting %s to %s", location, entry)
        with build_bundle(source.read(), precision, "onnx", ()) as (exported, _):
            install_bundle(exported, entry)
        return open_bundle(entry)

    # A checkpoint's file name becomes the model's name.
    name = Path(location).name if "checkpoint" in source.hashes else None
    return use_cache_entry("bundles", create_cache_key(source.hashes, name, precision), open_or_export)


def find_bundle(location: Location, precision: Precision | None = None) -> Bundle:
    """A source is exported once, at `precision` or fp32. A bundle must have that precision, if one is specified."""
    if precision is not None:
        require_choice("precision", precision, Precision)
    resolved = resolve_location(location)
    if isinstance(resolved, str) or not is_model_location(resolved):
        return _export_to_cache(resolved, precision or "fp32")
    bundle = open_bundle(resolved)
    if precision not in (None, bundle.model.info.precision):
        raise InputError(
            f"precision is {precision}, but {resolved} was exported at {bundle.model.info.precision}; "
            "specify its source instead"
        )
    return bundle
