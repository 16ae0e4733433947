package netgraph.deploy;

import java.nio.ByteBuffer;
import java.util.HashSet;
import java.util.Set;

/**
 * Makes a model's optional inputs required, because ONNX Runtime's Java binding cannot feed an input that has
 * a default. A default is an initializer with the input's name, so changing one byte of that name removes it.
 */
final class OptionalInputs {
    // Field numbers in onnx.proto.
    private static final int MODEL_GRAPH = 7;
    private static final int GRAPH_INITIALIZER = 5;
    private static final int GRAPH_INPUT = 11;
    private static final int TENSOR_NAME = 8;
    private static final int INPUT_NAME = 1;

    private OptionalInputs() {}

    /** Modifies {@code model} in place. */
    static void removeDefaults(byte[] model) {
        for (ByteBuffer graph : Protobuf.getFields(ByteBuffer.wrap(model), MODEL_GRAPH)) {
            Set<String> inputNames = new HashSet<>();
            for (ByteBuffer input : Protobuf.getFields(graph, GRAPH_INPUT)) {
                inputNames.add(Protobuf.getString(input, INPUT_NAME));
            }
            for (ByteBuffer initializer : Protobuf.getFields(graph, GRAPH_INITIALIZER)) {
                String name = Protobuf.getString(initializer, TENSOR_NAME);
                if (!name.isEmpty() && inputNames.contains(name)) {
                    Protobuf.getFields(initializer, TENSOR_NAME).get(0).put(0, (byte) '_');
                }
            }
        }
    }
}
