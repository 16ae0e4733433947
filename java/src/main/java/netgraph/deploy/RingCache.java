package netgraph.deploy;

import ai.onnxruntime.OnnxTensor;
import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import java.nio.ByteBuffer;
import java.nio.FloatBuffer;
import java.nio.LongBuffer;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.PriorityQueue;
import netgraph.deploy.internal.Limits;

/**
 * A ring of entries that the graph reads in place. A call may read only the entries in its window, and no write
 * touches a window that is in use, so calls run with no lock held. docs/bundle.md describes the layout.
 */
final class RingCache implements AutoCloseable {
    private static final int INDEX_SLOTS_PER_ENTRY = Limits.getInt("cache_index_slots_per_entry");

    /** The index, keys and rows, by input name. */
    final Map<String, OnnxTensor> inputs = new HashMap<>();
    final String windowInputName;

    private final List<DirectMemory> allocations = new ArrayList<>();
    private final int capacity;
    private final int floatsPerEntry;
    private final int windowSize;
    private final LongBuffer index;
    private final LongBuffer keys;
    private final FloatBuffer rows;
    private final PriorityQueue<Long> openWindows = new PriorityQueue<>();
    private long oldest;
    private long writtenCount;

    /** With an {@code entryCount} of 0, nothing is stored. */
    RingCache(OrtEnvironment environment, String inputPrefix, int entryCount, int rowsPerEntry, int rowWidth)
            throws OrtException {
        windowInputName = inputPrefix + "_window";
        capacity = Math.max(entryCount, 1); // the graph indexes one slot even with the cache off
        floatsPerEntry = rowsPerEntry * rowWidth;
        // The oldest quarter is excluded from new windows, so that it can be overwritten while calls run.
        windowSize = entryCount - entryCount / 4;
        long rowBytes = (capacity + 1L) * floatsPerEntry * Float.BYTES;
        if (rowBytes > Integer.MAX_VALUE) {
            throw Errors.createArgumentError(
                    "cacheEntries is too large: %d entries of this model exceed 2 GiB", capacity);
        }
        try {
            rows = allocateBuffer((int) rowBytes).asFloatBuffer();
            keys = allocateBuffer(capacity * Long.BYTES).asLongBuffer();
            index = allocateBuffer(capacity * INDEX_SLOTS_PER_ENTRY * Long.BYTES).asLongBuffer();
            long[] rowsShape = {(capacity + 1L) * rowsPerEntry, rowWidth};
            inputs.put(inputPrefix + "_rows", OnnxTensor.createTensor(environment, rows, rowsShape));
            inputs.put(inputPrefix + "_keys", OnnxTensor.createTensor(environment, keys, new long[] {capacity}));
            inputs.put(inputPrefix + "_index", OnnxTensor.createTensor(environment, index, new long[] {index.limit()}));
        } catch (OrtException | RuntimeException | Error error) {
            close();
            throw error;
        }
    }

    /** The direct memory of the rows, the keys and the index. */
    static long getByteCount(int entryCount, int floatsPerEntry) {
        return (entryCount + 1L) * floatsPerEntry * Float.BYTES
                + entryCount * (1L + INDEX_SLOTS_PER_ENTRY) * Long.BYTES;
    }

    private ByteBuffer allocateBuffer(int byteCount) {
        DirectMemory memory = new DirectMemory(byteCount);
        allocations.add(memory);
        return memory.buffer;
    }

    boolean isEnabled() {
        return windowSize > 0;
    }

    /** The range of sequence numbers that one call may read. Pass it to {@link #releaseReadWindow} afterwards. */
    synchronized long[] acquireReadWindow() {
        long first = Math.max(oldest, writtenCount - windowSize);
        openWindows.add(first);
        return new long[] {first, writtenCount};
    }

    synchronized void releaseReadWindow(long[] window) {
        openWindows.remove(window[0]);
    }

    /** Appends as many of the new entries as there are free slots. */
    synchronized void storeEntries(LongBuffer newKeys, FloatBuffer newRows) {
        long freeSlotCount = (openWindows.isEmpty() ? writtenCount : openWindows.peek()) + capacity - writtenCount;
        long count = Math.min(newKeys.remaining(), Math.min(freeSlotCount, windowSize));
        FloatBuffer destination = rows.duplicate();
        for (int entry = 0; entry < count; entry++, writtenCount++) {
            int slot = (int) (writtenCount % capacity);
            long key = newKeys.get(entry);
            newRows.limit((entry + 1) * floatsPerEntry);
            destination.position((slot + 1) * floatsPerEntry);
            destination.put(newRows);
            keys.put(slot, key);
            index.put((int) Math.floorMod(key, (long) index.capacity()), writtenCount);
        }
    }

    /** Excludes every entry from later windows. */
    synchronized void reset() {
        oldest = writtenCount;
    }

    /** No call may be running. */
    @Override
    public void close() {
        inputs.values().forEach(OnnxTensor::close);
        allocations.forEach(DirectMemory::close);
    }
}
