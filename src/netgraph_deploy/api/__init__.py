"""The public entry points, which tie sources, export, the check and the runtime together."""
