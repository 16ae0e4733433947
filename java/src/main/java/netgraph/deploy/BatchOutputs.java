package netgraph.deploy;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtSession;
import java.nio.FloatBuffer;
import java.nio.LongBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/** The model's output tensors for one batch. They occupy native memory until {@link #close}. */
final class BatchOutputs implements AutoCloseable {
    /** A call that only reads the value omits these, and their arrays in its Scores are null. */
    static final List<String> POLICY_OUTPUTS = Arrays.asList("priority", "target", "use");

    private final OrtSession.Result tensors;

    BatchOutputs(OrtSession.Result tensors) {
        this.tensors = tensors;
    }

    boolean isFinite() {
        return Float.isFinite(getFloats("checksum").get());
    }

    /** Stores the new cache entries in these two outputs, and returns how many the model computed. */
    int storeEntries(String keysName, String rowsName, RingCache ring) {
        LongBuffer keys = getLongs(keysName);
        if (ring.isEnabled() && keys.hasRemaining()) {
            ring.storeEntries(keys, getFloats(rowsName));
        }
        return keys.limit();
    }

    /** One result for each of the batch's {@code states}. */
    List<StateResult> splitByState(List<State> states) {
        FloatBuffer priority = getFloats("priority");
        FloatBuffer target = getFloats("target");
        FloatBuffer use = getFloats("use");
        FloatBuffer value = getFloats("value");
        FloatBuffer valueX = getFloats("value_x");
        LongBuffer nodeRows = getLongs("node_rows");
        LongBuffer labelRows = getLongs("label_rows");
        List<StateResult> results = new ArrayList<>(states.size());
        for (State state : states) {
            int nodeCount = state.getNodeCount();
            Scores scores = new Scores(readFloats(priority, nodeCount), readFloats(target, nodeCount),
                    readFloats(use, 2), value.get(), valueX.get());
            results.add(new StateResult(scores, new StateCoverage(state, nodeRows, labelRows)));
        }
        return results;
    }

    @Override
    public void close() {
        tensors.close();
    }

    private static float[] readFloats(FloatBuffer buffer, int count) {
        if (buffer == null) {
            return null;
        }
        float[] values = new float[count];
        buffer.get(values);
        return values;
    }

    private FloatBuffer getFloats(String name) {
        return tensors.get(name).map(tensor -> ((OnnxTensor) tensor).getFloatBuffer()).orElse(null);
    }

    private LongBuffer getLongs(String name) {
        OnnxTensor tensor = (OnnxTensor) tensors.get(name).get();
        // An empty tensor has no address to create a buffer from.
        return tensor.getInfo().getShape()[0] == 0 ? LongBuffer.allocate(0) : tensor.getLongBuffer();
    }
}
