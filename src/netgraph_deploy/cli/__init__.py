"""The `netgraph` command."""
