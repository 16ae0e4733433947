"""The names and constants that `model.onnx` shares with its hosts. docs/bundle.md describes them."""

from netgraph_deploy.schema.features import VALUE_BOUNDS

# In the `node_rows` output a typed node has its NodeType, and a leaf one of these.
UNKNOWN_LEAF = 7
FIRST_KNOWN_LEAF = 8
# The zero row of the value embedding, for every node but a visible leaf.
NO_BUCKET = len(VALUE_BOUNDS) + 1

# Rows of the table of nodes being computed. Padding writes to the first; the second stays zero.
PADDING_ROW, ZERO_ROW, FIRST_UNCACHED_ROW = 0, 1, 2
# A stage runs once for each size class of its nodes (under 32 tokens, under 64, under 128, ...), so that one node with
# many children does not widen every other row. The widest class runs first, and has the lowest rank.
FIRST_CLASS_WIDTH, FIRST_CLASS_RANK = 32, 14
# Added to a padding position's score. It is finite, so that a row of padding alone gives no NaN.
MASK_VALUE = -1e30
NORM_EPSILON = 1e-5

# A result entry has one row per global token: priority and target, or use and value_x; then a flag for "computed".
RESULT_TOKENS, RESULT_WIDTH = 128, 4

NETWORK_OUTPUTS: dict[str, list[int | str]] = {
    "priority": ["nodes"],
    "target": ["nodes"],
    "use": ["states", 2],
    "value": ["states"],
    "value_x": ["states"],
    "checksum": [],
}
PLAN_OUTPUTS = ("node_rows", "label_rows", "new_keys")
