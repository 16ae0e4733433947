"""`netgraph info`."""

import json

from netgraph_deploy.cli.options import DONE, BundleArgument, JsonOption


def run_info(bundle: BundleArgument, as_json: JsonOption = False) -> int:
    """Show a bundle's source, hashes, architecture, precision and parity."""
    from netgraph_deploy.api.bundle_resolver import find_bundle
    from netgraph_deploy.api.info import describe_bundle, format_description

    description = describe_bundle(find_bundle(bundle))
    print(json.dumps(description, indent=1) if as_json else format_description(description))
    return DONE
