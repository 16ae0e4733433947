"""Loads the served model, at start-up and at each reload."""

from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path

from netgraph_deploy.api.backend_candidates import Candidates
from netgraph_deploy.api.backend_selector import BackendSelector
from netgraph_deploy.release.source import Location, resolve_location
from netgraph_deploy.server.export_process import SubprocessExporter
from netgraph_deploy.server.served_model import ServedModel
from netgraph_deploy.settings import Precision


class ModelLoader:
    """Each location is resolved once, and the backend is selected once: a reload changes neither."""

    def __init__(
        self, locations: list[Location], candidates: Candidates, precision: Precision | None, cache_entries: int | None
    ) -> None:
        """`locations` has the model, and optionally the value model."""
        self.locations = [resolve_location(location) for location in locations]
        self.exporter = SubprocessExporter()
        self.selector = BackendSelector(candidates, self._export_source, precision, cache_entries)

    def load_model(self) -> ServedModel:
        """Load the locations' current content."""
        model = ServedModel(*self.selector.open_evaluators(self.locations))
        with ExitStack() as on_error:
            on_error.callback(model.close)
            model.require_same_vocabularies()
            on_error.pop_all()
        return model

    def _export_source(self, location: Path | str, precision: Precision) -> Path:
        return self.exporter.export_source(location, precision, while_waiting=self._import_libraries)

    def _import_libraries(self) -> None:
        """A GPU backend's imports take seconds, which an export can hide."""
        import_module("aiohttp.web")
        with suppress(Exception):  # opening the backend reports it
            self.selector.config.registration.import_factory()
