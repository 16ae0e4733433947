from netgraph_deploy.schema.limits import PARITY_LIMITS


def assert_within_fixed_limits(report):
    """The test networks have small scores, so at fp32 they must meet 1e-4 without the limit's scaled term."""
    assert report["passed"], report
    for mode in report["modes"].values():
        for name, limit in PARITY_LIMITS[report["precision"]].items():
            assert mode["measures"].get(name, 0) <= limit, (name, report)
