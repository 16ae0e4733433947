"""Keeps the layers with the largest quantization error in fp32, until an int8 model passes its check."""

import logging
from collections.abc import Callable, Collection, Sequence
from contextlib import closing

from netgraph_deploy.bundle.model_file import ModelFile
from netgraph_deploy.export.network.precisions import list_int8_layers
from netgraph_deploy.goldens.metrics import compare_scores
from netgraph_deploy.goldens.parity import ParityReport, score_batched
from netgraph_deploy.goldens.records import Golden
from netgraph_deploy.runtime.backends.cpu.backend import CpuBackend
from netgraph_deploy.runtime.scorer import Scorer
from netgraph_deploy.schema.architecture import Architecture
from netgraph_deploy.settings import LOGGER_NAME

# States outside the goldens have larger errors, so a model should use at most this share of each limit.
_MAX_LIMIT_SHARE = 0.75
_RANKING_GOLDENS = 48

_logger = logging.getLogger(LOGGER_NAME)


def _get_limit_share(report: ParityReport) -> float:
    """The largest ratio of a measure to its limit."""
    measures = [mode.get("measures", {}) for mode in report["modes"].values()]
    return max(actual.get(key, float("inf")) / limit for actual in measures for key, limit in report["limits"].items())


def _measure_error(model: ModelFile, goldens: Sequence[Golden]) -> float:
    with closing(CpuBackend(model.info, model.path, threads=1)) as backend:
        pairs = zip(goldens, score_batched(Scorer(model, backend, cache=False), goldens), strict=True)
    comparisons = [compare_scores(*pair, all_nodes=False) for pair in pairs]
    return sum(item.errors["option_points"] ** 2 + item.errors["win_points"] ** 2 for item in comparisons)


def find_passing_int8_layers(
    arch: Architecture,
    goldens: Sequence[Golden],
    write_model: Callable[[Collection[str]], ModelFile],
    check_model: Callable[[ModelFile, Sequence[Golden]], ParityReport],
) -> tuple[ModelFile, ParityReport]:
    """The last model written and its report, which has failed if even one quantized layer exceeds the limits."""
    layers, kept_in_fp32 = list_int8_layers(arch), list[str]()
    report = check_model(model := write_model(layers), goldens)
    # Quantization cannot cause a non-finite output, so no selection of layers would prevent one.
    if _MAX_LIMIT_SHARE < _get_limit_share(report) < float("inf"):
        _logger.info("int8 uses %.0f%% of a limit; ranking the layers by error", 100 * _get_limit_share(report))
        worst = {row["golden"] - 1 for mode in report["modes"].values() for row in mode["worst"]}
        stride = max(1, len(goldens) // _RANKING_GOLDENS)
        subset = [golden for index, golden in enumerate(goldens) if index in worst or index % stride == 0]
        errors = {layer: _measure_error(write_model([layer]), subset) for layer in layers}
        layers.sort(key=errors.__getitem__)
        while _get_limit_share(report) > _MAX_LIMIT_SHARE and len(layers) > 1:
            kept_in_fp32.append(layers.pop())
            _logger.info("Keeping %s in fp32", kept_in_fp32[-1])
            report = check_model(model := write_model(layers), goldens)
    report["int8_layers"], report["int8_layers_kept_in_fp32"] = sorted(layers), kept_in_fp32
    return model, report
