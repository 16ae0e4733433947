"""64-bit keys that are equal for nodes with equal subtrees."""

from netgraph_deploy.onnx_builder import BOOL, FLOAT, INT64, Builder, Value
from netgraph_deploy.scatter_ops.segments import segment_sum

_ROUNDS_PER_ITERATION = 3


def mix_hash(builder: Builder, keys: Value) -> Value:
    """A nonlinear mix, so that a sum of keys depends on which child has which grandchildren. It maps 0 to 0.

    The shift propagates high bits to low ones, and the multiplication is nonlinear. Keys are already sums of
    random salts, so these three operators collide about as rarely as a random function.
    """
    return keys * builder.BitwiseXor(keys, keys // 2**32)


def propagate_keys(
    builder: Builder, own: Value, sender: Value, receiver: Value, label_salt: Value, typical_depth: int, depth: int
) -> Value:
    """Keys that cover everything within `depth` edges of a node: its own key, plus one term for each message.

    A subtree without cycles converges to a fixed key, so stopping early changes no key.
    One with a cycle never converges, and always gets the full number of rounds.
    """

    def run_rounds(round_count: int, keys: Value) -> tuple[Value, Value]:
        """Whether another round would change a key, and the keys."""
        sent = previous = keys.take(sender)
        for _ in range(round_count):
            keys = segment_sum(builder, own, receiver, mix_hash(builder, sent) * label_salt)
            previous, sent = sent, keys.take(sender)
        return builder.ReduceL1((sent - previous).cast(FLOAT), keepdims=0).cast(BOOL), keys

    has_changed, keys = run_rounds(typical_depth, own)
    iteration_count = -((typical_depth - depth) // _ROUNDS_PER_ITERATION)
    return builder.add_loop(
        iteration_count, keys, INT64, lambda _, keys: run_rounds(_ROUNDS_PER_ITERATION, keys), has_changed
    )
