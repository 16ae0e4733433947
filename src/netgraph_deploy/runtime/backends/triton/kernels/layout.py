"""The field indices and limits that the kernels and the host share.

Kernels import these by name: Triton's cache key does not cover a value that is read as a module attribute.
"""

import triton.language as tl

from netgraph_deploy.schema import graph_constants as onnx_names
from netgraph_deploy.schema.features import VALUE_BOUNDS, NodeType

# A state's positions, and its edges between typed nodes, each fit in the registers of one program.
MAX_POSITIONS = tl.constexpr(1024)
MAX_TYPED_EDGES = tl.constexpr(1024)

# HostBuffers.header
HEADER_STATE_COUNT, HEADER_HAS_READ, HEADER_BATCH_ID, HEADER_SIZE = map(tl.constexpr, range(4))

# Plan.counters and Plan.row_counts. The first eight count the uncached subtrees by node type.
(
    STATE_COUNT,
    TOKEN_COUNT,
    QUERY_COUNT,
    MISS_COUNT,
    MESSAGE_COUNT,
    COMPUTED_STATE_COUNT,
    OUT_OF_RANGE_COUNT,
    UNKNOWN_NODE_COUNT,
    UNKNOWN_EDGE_COUNT,
    BARRIER_COUNT,
) = map(tl.constexpr, range(8, 18))
COUNTER_COUNT = tl.constexpr(32)

# Plan.states
(
    NODE_BEGIN,
    NODE_END,
    EDGE_BEGIN,
    EDGE_END,
    POSITION_COUNT,
    TOKEN_BEGIN,
    TOKEN_END,
    QUERY_BEGIN,
    QUERY_END,
    RESULT_SLOT,
    STATE_FIELDS,
) = map(tl.constexpr, range(11))

# Plan.rows: one record per uncached subtree.
ROW_NODE, ROW_CACHE_SLOT, ROW_MESSAGE_BEGIN, ROW_MESSAGE_END, ROW_FIELDS = map(tl.constexpr, range(5))

# Plan.messages. An entry is a cache slot, or -1 minus a row of Activations.new_hidden.
SENDER_ROW, SENDER_ENTRY, SENDER_VALUE, LABEL_AND_ORIGIN, MESSAGE_FIELDS = map(tl.constexpr, range(5))
# The origins of a message, as bits below the label's row.
FROM_LEAF_CHILD, FROM_TYPED_CHILD, FROM_PARENT, ORIGIN_BITS = map(tl.constexpr, (1, 2, 4, 3))

# The schedule: one record per local block.
BLOCK_PASS, BLOCK_TYPE, BLOCK_DEPTH, BLOCK_MESSAGE_MASK, BLOCK_EARLIER_TYPES, BLOCK_FIELDS = map(tl.constexpr, range(6))

# Tables.sizes
NODE_TABLE, LABEL_TABLE, DECISION_ROW, LABEL_ROW_COUNT = map(tl.constexpr, (0, 2, 4, 5))

# Plan.node_flags
IS_READ, IS_DECIDER = map(tl.constexpr, (1, 2))

# Activations.scores has priority, target, the two use logits and the value, padded to a matmul's smallest width.
USE_COLUMN, VALUE_COLUMN, SCORE_WIDTH = map(tl.constexpr, (2, 4, 16))

# A writer id is the batch id, then a node or state index. A first node is a node index, then the index of its state.
WRITER_BITS, STATE_BITS = map(tl.constexpr, (24, 10))
STATE_MASK, NO_NODE = map(tl.constexpr, (2**STATE_BITS.value - 1, 2**31 - 1))

ROOT, PLAYER = tl.constexpr(NodeType.ROOT.value), tl.constexpr(NodeType.PLAYER.value)
UNKNOWN_LEAF = tl.constexpr(onnx_names.UNKNOWN_LEAF)
NO_BUCKET = tl.constexpr(onnx_names.NO_BUCKET)
MIN_VALUE, MAX_VALUE = tl.constexpr(VALUE_BOUNDS[0] - 1), tl.constexpr(VALUE_BOUNDS[-1])
NORM_EPSILON = tl.constexpr(onnx_names.NORM_EPSILON)
RESULT_TOKENS, RESULT_WIDTH = tl.constexpr(onnx_names.RESULT_TOKENS), tl.constexpr(onnx_names.RESULT_WIDTH)
