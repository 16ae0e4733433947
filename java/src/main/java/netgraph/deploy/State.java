package netgraph.deploy;

import java.util.Arrays;
import netgraph.deploy.internal.Limits;

/** One state: the encoder's five arrays. They are not copied, so do not modify them during a call. */
public final class State {
    public static final int MAX_NODES = Limits.getInt("max_nodes");
    public static final int MAX_TYPED_NODES = Limits.getInt("max_typed_nodes");
    public static final int MAX_EDGES = Limits.getInt("max_edges");

    /** The model's input name for each of {@link #arrays}. */
    static final String[] FIELD_NAMES = {"indices", "values", "edge_child", "edge_parent", "edge_label"};

    private static final int INDICES = 0, EDGE_CHILD = 2, EDGE_PARENT = 3, EDGE_LABEL = 4;

    final int[][] arrays;

    public State(int[] indices, int[] values, int[] edgeChild, int[] edgeParent, int[] edgeLabel) {
        this(new int[][] {indices, values, edgeChild, edgeParent, edgeLabel});
    }

    State(int[][] arrays) {
        this.arrays = arrays;
    }

    static boolean isNodeField(int field) {
        return field < EDGE_CHILD;
    }

    int[] getIndices() {
        return arrays[INDICES];
    }

    int[] getEdgeLabels() {
        return arrays[EDGE_LABEL];
    }

    int getNodeCount() {
        return arrays[INDICES].length;
    }

    int getEdgeCount() {
        return arrays[EDGE_CHILD].length;
    }

    State copy() {
        int[][] copies = new int[arrays.length][];
        Arrays.setAll(copies, field -> arrays[field].clone());
        return new State(copies);
    }

    /** Runs at every call, since callers reuse their arrays. */
    void validate(Family family) {
        for (int field = 0; field < FIELD_NAMES.length; field++) {
            validateLength(field);
        }
        if (getNodeCount() == 0) {
            throw Errors.createArgumentError("indices is empty; a state needs at least one node");
        }
        validateNodeIndices(EDGE_CHILD);
        validateNodeIndices(EDGE_PARENT);
        if (getNodeCount() > MAX_TYPED_NODES) {
            long typedCount = Arrays.stream(getIndices()).filter(family::isTyped).count();
            if (typedCount > MAX_TYPED_NODES) {
                throw Errors.createArgumentError(
                        "the state has %,d typed nodes; the limit is %,d", typedCount, MAX_TYPED_NODES);
            }
        }
    }

    private void validateLength(int field) {
        String name = FIELD_NAMES[field];
        if (arrays[field] == null) {
            throw Errors.createArgumentError("the state has no %s", name);
        }
        int length = arrays[field].length;
        int maxLength = isNodeField(field) ? MAX_NODES : MAX_EDGES;
        if (length > maxLength) {
            throw Errors.createArgumentError("%s has %,d entries; the limit per state is %,d", name, length, maxLength);
        }
        int firstField = isNodeField(field) ? INDICES : EDGE_CHILD;
        if (length != arrays[firstField].length) {
            throw Errors.createArgumentError("%s has %d entries, but %s has %d",
                    name, length, FIELD_NAMES[firstField], arrays[firstField].length);
        }
    }

    private void validateNodeIndices(int field) {
        int[] nodes = arrays[field];
        int nodeCount = getNodeCount();
        for (int edge = 0; edge < nodes.length; edge++) {
            if (nodes[edge] < 0 || nodes[edge] >= nodeCount) {
                throw Errors.createArgumentError(
                        "%s[%d] is node index %d, outside [0, %d)", FIELD_NAMES[field], edge, nodes[edge], nodeCount);
            }
        }
    }
}
