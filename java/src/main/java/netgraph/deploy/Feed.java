package netgraph.deploy;

import ai.onnxruntime.OnnxJavaType;
import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.IntBuffer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;

/**
 * One call's input tensors, in buffers that later calls reuse. Creating a tensor takes several native calls, so the
 * tensors of a fixed shape are created once.
 */
final class Feed implements AutoCloseable {
    private static final int ALIGNMENT = 8;
    private static final int INITIAL_BYTES = 1 << 15;
    /** Covers the fixed tensors, or the alignment padding of the others. */
    private static final int RESERVED_BYTES = 256;
    private static final int MAX_RINGS = 2;

    final Map<String, OnnxTensor> inputs = new HashMap<>(32);

    private final OrtEnvironment environment;
    private final List<OnnxTensor> fixedTensors = new ArrayList<>();
    private final List<OnnxTensor> callTensors = new ArrayList<>();
    private final DirectMemory fixedMemory = new DirectMemory(RESERVED_BYTES);
    private final OnnxTensor zeroOffset;
    private final OnnxTensor readNone;
    private final OnnxTensor readAll;
    private final ByteBuffer[] windowBuffers = new ByteBuffer[MAX_RINGS];
    private final OnnxTensor[] windowTensors = new OnnxTensor[MAX_RINGS];
    private DirectMemory memory = new DirectMemory(INITIAL_BYTES);

    Feed(OrtEnvironment environment) throws OrtException {
        this.environment = environment;
        zeroOffset = createFixedTensor(allocateBytes(fixedMemory, Integer.BYTES), 1, OnnxJavaType.INT32);
        readNone = createFixedTensor(allocateBytes(fixedMemory, 1), 1, OnnxJavaType.BOOL);
        readAll = createFixedTensor(allocateBytes(fixedMemory, 1).put(0, (byte) 1), 1, OnnxJavaType.BOOL);
        for (int ring = 0; ring < MAX_RINGS; ring++) {
            windowBuffers[ring] = allocateBytes(fixedMemory, 2 * Long.BYTES);
            windowTensors[ring] = createFixedTensor(windowBuffers[ring], 2, OnnxJavaType.INT64);
        }
    }

    /** Whether a call with these {@code options} scores no node. */
    static boolean isValueOnly(List<int[][]> options) {
        return options != null && options.stream().allMatch(stateOptions -> stateOptions.length == 0);
    }

    /** Only the nodes in each state's {@code options} are scored; every node if {@code options} is null. */
    void addStates(List<State> states, List<int[][]> options) throws OrtException {
        int[] offsets = new int[states.size()];
        int[] edgeOffsets = new int[states.size()];
        int nodeCount = 0;
        int edgeCount = 0;
        for (int i = 0; i < offsets.length; i++) {
            offsets[i] = nodeCount;
            edgeOffsets[i] = edgeCount;
            nodeCount += states.get(i).getNodeCount();
            edgeCount += states.get(i).getEdgeCount();
        }
        ensureCapacity(Integer.BYTES * (2 * nodeCount + 3 * edgeCount + 2 * offsets.length) + nodeCount);

        for (int field = 0; field < State.FIELD_NAMES.length; field++) {
            IntBuffer concatenated = allocateInts(State.isNodeField(field) ? nodeCount : edgeCount);
            for (State state : states) {
                concatenated.put(state.arrays[field]);
            }
            addInts(State.FIELD_NAMES[field], concatenated);
        }
        addOffsets("offsets", offsets);
        addOffsets("edge_offsets", edgeOffsets);
        if (options == null || isValueOnly(options)) {
            inputs.put("read", options == null ? readAll : readNone);
            return;
        }
        byte[] readMask = new byte[nodeCount];
        for (int i = 0; i < offsets.length; i++) {
            for (int[] option : options.get(i)) {
                for (int node : option) {
                    readMask[offsets[i] + node] = 1;
                }
            }
        }
        ByteBuffer read = allocateBytes(memory, nodeCount).put(readMask);
        read.rewind();
        addTensor("read", OnnxTensor.createTensor(environment, read, new long[] {nodeCount}, OnnxJavaType.BOOL));
    }

    void addCache(int ringIndex, RingCache ring, long[] window) {
        inputs.putAll(ring.inputs);
        windowBuffers[ringIndex].putLong(0, window[0]).putLong(Long.BYTES, window[1]);
        inputs.put(ring.windowInputName, windowTensors[ringIndex]);
    }

    /** Frees the call's native tensors, and keeps the buffer for another call. */
    void clear() {
        callTensors.forEach(OnnxTensor::close);
        callTensors.clear();
        inputs.clear();
        memory.buffer.clear();
    }

    @Override
    public void close() {
        fixedTensors.forEach(OnnxTensor::close);
        fixedMemory.close();
        memory.close();
    }

    private void ensureCapacity(int byteCount) {
        if (byteCount + RESERVED_BYTES > memory.buffer.capacity()) {
            DirectMemory previous = memory;
            memory = new DirectMemory(2 * byteCount);
            previous.close();
        }
    }

    private static ByteBuffer allocateBytes(DirectMemory memory, int count) {
        ByteBuffer slice = memory.buffer.slice().order(ByteOrder.nativeOrder());
        slice.limit(count);
        memory.buffer.position(memory.buffer.position() + (count + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT);
        return slice;
    }

    private IntBuffer allocateInts(int count) {
        return allocateBytes(memory, count * Integer.BYTES).asIntBuffer();
    }

    private void addInts(String name, IntBuffer data) throws OrtException {
        data.rewind();
        addTensor(name, OnnxTensor.createTensor(environment, data, new long[] {data.limit()}));
    }

    private void addOffsets(String name, int[] offsets) throws OrtException {
        if (offsets.length == 1) {
            inputs.put(name, zeroOffset);
        } else {
            addInts(name, allocateInts(offsets.length).put(offsets));
        }
    }

    private OnnxTensor createFixedTensor(ByteBuffer data, int elementCount, OnnxJavaType type) throws OrtException {
        OnnxTensor tensor = OnnxTensor.createTensor(environment, data, new long[] {elementCount}, type);
        fixedTensors.add(tensor);
        return tensor;
    }

    private void addTensor(String name, OnnxTensor tensor) {
        callTensors.add(tensor);
        inputs.put(name, tensor);
    }
}
