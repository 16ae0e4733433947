package netgraph.deploy;

import ai.onnxruntime.OrtException;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import netgraph.deploy.internal.Limits;

/** Runs any number of states on a session, through one subtree cache and one result cache. Threads may share one. */
final class Scorer implements AutoCloseable {
    static final int MAX_BATCH_STATES = Limits.getInt("cpu_batch_max_states");

    private static final int MAX_PADDED_SIZE = Limits.getInt("cpu_batch_max_padded_size");
    private static final int SUBTREES_PER_RESULT = Limits.getInt("subtree_entries_per_result_entry");
    private static final int RESULT_WIDTH = 4;

    private final Session session;
    /** The subtree ring and, from format version 2, the result ring. */
    private final List<RingCache> rings = new ArrayList<>();
    private long stateCount;
    private long computedStateCount;
    private long typedNodeCount;
    private long computedSubtreeCount;

    Scorer(Session session, int cacheEntries) {
        this.session = session;
        ModelInfo info = session.info;
        try {
            rings.add(new RingCache(session.environment, "cache", cacheEntries, info.cacheParts, info.rowWidth));
            if (info.resultTokens > 0) {
                int resultEntries = getResultEntries(cacheEntries);
                rings.add(new RingCache(session.environment, "result", resultEntries, info.resultTokens, RESULT_WIDTH));
            }
        } catch (OrtException error) {
            close();
            throw createRuntimeError(error);
        } catch (OutOfMemoryError error) {
            close();
            throw Errors.createArgumentError(
                    "cacheEntries is %,d, which needs %,d MB of direct memory (%s); lower it, or raise "
                            + "-XX:MaxDirectMemorySize",
                    cacheEntries, getCacheBytes(info, cacheEntries) / 1_000_000, error.getMessage());
        } catch (RuntimeException | Error error) {
            close();
            throw error;
        }
    }

    /** Synchronized, so that two loads do not count on the same free memory. */
    static synchronized Scorer createWithDefaultCache(Session session) {
        int cacheEntries = limitDefaultCacheEntries(session.info, DirectMemory.getFreeBytes());
        if (cacheEntries < session.info.defaultCacheEntries) {
            NetGraph.LOGGER.warning(String.format(Locale.ROOT,
                    "Direct memory is limited, so the cache has %,d entries, not the model's default of %,d, which "
                            + "needs %,d MB; raise -XX:MaxDirectMemorySize, or set cacheEntries.",
                    cacheEntries, session.info.defaultCacheEntries,
                    getCacheBytes(session.info, session.info.defaultCacheEntries) / 1_000_000));
        }
        return new Scorer(session, cacheEntries);
    }

    /** Leaves at least half of {@code freeBytes} to the application, and to its other instances. */
    static int limitDefaultCacheEntries(ModelInfo info, long freeBytes) {
        int cacheEntries = info.defaultCacheEntries;
        while (cacheEntries > 0 && getCacheBytes(info, cacheEntries) > freeBytes / 2) {
            cacheEntries /= 2;
        }
        return cacheEntries;
    }

    private static long getCacheBytes(ModelInfo info, int cacheEntries) {
        return RingCache.getByteCount(cacheEntries, info.cacheParts * info.rowWidth) + (info.resultTokens == 0 ? 0
                : RingCache.getByteCount(getResultEntries(cacheEntries), info.resultTokens * RESULT_WIDTH));
    }

    private static int getResultEntries(int cacheEntries) {
        return cacheEntries == 0 ? 0 : Math.max(1, cacheEntries / SUBTREES_PER_RESULT);
    }

    /** Scores the nodes in each validated state's {@code options}; every node if {@code options} is null. */
    List<StateResult> score(List<State> states, List<int[][]> options) {
        for (int i = 0; session.info.requiresOneRoot && i < states.size(); i++) {
            requireOneRoot(i, states.get(i));
        }
        List<StateResult> results = new ArrayList<>(states.size());
        for (int start = 0, end; start < states.size(); start = end) {
            end = findBatchEnd(states, start);
            results.addAll(runBatch(states.subList(start, end), options == null ? null : options.subList(start, end)));
        }
        return results;
    }

    /** A batch's padded size is its largest state's nodes and edges, times its state count. */
    static int findBatchEnd(List<State> states, int start) {
        int largestSize = 0;
        int end = start;
        for (; end < states.size() && end - start < MAX_BATCH_STATES; end++) {
            largestSize = Math.max(largestSize, states.get(end).getNodeCount() + states.get(end).getEdgeCount());
            if (end > start && largestSize * (end - start + 1) > MAX_PADDED_SIZE) {
                break;
            }
        }
        return end;
    }

    synchronized CacheStatistics getCacheStatistics() {
        return new CacheStatistics(stateCount, stateCount - computedStateCount, typedNodeCount, computedSubtreeCount);
    }

    void reset() {
        rings.forEach(RingCache::reset);
    }

    /** Frees the caches, and leaves the session open. No call may be running. */
    @Override
    public void close() {
        rings.forEach(RingCache::close);
    }

    private List<StateResult> runBatch(List<State> states, List<int[][]> options) {
        try (BatchOutputs outputs = session.run(states, options, rings)) {
            if (!outputs.isFinite()) {
                throw new ArithmeticException("the network produced NaN or infinity for this input");
            }
            int computedSubtrees = outputs.storeEntries("new_keys", "new_rows", rings.get(0));
            int computedStates = rings.size() == 1 ? states.size()
                    : outputs.storeEntries("new_result_keys", "new_result_rows", rings.get(1));
            List<StateResult> results = outputs.splitByState(states);
            addStatistics(states, results, computedStates, computedSubtrees);
            return results;
        } catch (OrtException error) {
            throw createRuntimeError(error);
        }
    }

    private synchronized void addStatistics(
            List<State> states, List<StateResult> results, int computedStates, int computedSubtrees) {
        stateCount += states.size();
        computedStateCount += computedStates;
        computedSubtreeCount += computedSubtrees;
        for (int i = 0; i < states.size(); i++) {
            typedNodeCount += states.get(i).getNodeCount() - results.get(i).coverage.leaves.total;
        }
    }

    private static void requireOneRoot(int stateIndex, State state) {
        int rootCount = 0;
        for (int id : state.getIndices()) {
            rootCount += id == FeatureIds.ROOT ? 1 : 0;
        }
        if (rootCount != 1) {
            throw Errors.createArgumentError("states[%d]: the state has %d ROOT nodes; "
                    + "this model reads its value at the ROOT, so it requires exactly one", stateIndex, rootCount);
        }
    }

    private static IllegalStateException createRuntimeError(OrtException cause) {
        return new IllegalStateException("ONNX Runtime failed: " + cause.getMessage(), cause);
    }
}
