package netgraph.deploy;

import java.io.FileNotFoundException;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.function.Supplier;
import java.util.logging.Logger;

/**
 * DraftZero's and MageZero's graph network. Any number of threads may share one instance, and their calls run in
 * parallel.
 *
 * <p>Loading verifies the model and runs its self-test; a failure throws IOException. Invalid input throws
 * IllegalArgumentException, a non-finite output ArithmeticException, and a call after {@link #close}
 * IllegalStateException.
 */
public final class NetGraph implements AutoCloseable {
    static final Logger LOGGER = Logger.getLogger("netgraph.deploy");

    private static final int[][] NO_OPTIONS = {};

    private final ModelInfo info;
    private final ScorerHandle handle;
    private final CoverageMonitor monitor;
    private final AsyncBatcher batcher;

    private NetGraph(Bundle bundle, Options options) throws IOException {
        info = bundle.model.info;
        handle = new ScorerHandle(bundle, options);
        monitor = new CoverageMonitor(info);
        batcher = new AsyncBatcher(options.asyncWorkers, this::scoreAsyncBatch);
        if (info.isUntrained) {
            LOGGER.warning("The model has untrained synthetic weights; use it only for tests and benchmarks.");
        }
    }

    /** Loads a bundle directory, or a bare model.onnx. */
    public static NetGraph load(Path bundle) throws IOException {
        return load(bundle, new Options());
    }

    public static NetGraph load(Path bundle, Options options) throws IOException {
        return new NetGraph(Bundle.open(bundle), options);
    }

    /** Loads model.onnx from a stream, which is read to its end and left open. */
    public static NetGraph load(InputStream model) throws IOException {
        return load(model, new Options());
    }

    public static NetGraph load(InputStream model, Options options) throws IOException {
        return new NetGraph(new Bundle(ModelFile.read("the stream", model)), options);
    }

    /**
     * Loads model.onnx by a resource name such as {@code "models/model.onnx"}: from the thread's context class loader,
     * or else from this library's.
     */
    public static NetGraph loadResource(String name) throws IOException {
        return loadResource(name, new Options());
    }

    public static NetGraph loadResource(String name, Options options) throws IOException {
        String path = name.replaceFirst("^/", "");
        ClassLoader contextLoader = Thread.currentThread().getContextClassLoader();
        InputStream fromContext = contextLoader == null ? null : contextLoader.getResourceAsStream(path);
        try (InputStream model = fromContext != null ? fromContext : NetGraph.class.getResourceAsStream("/" + path)) {
            if (model == null) {
                throw new FileNotFoundException(
                        name + " is on the class path of neither the context class loader nor netgraph-deploy's");
            }
            return new NetGraph(new Bundle(ModelFile.read(name, model)), options);
        }
    }

    /** The id that MageZero's encoder gives a string. */
    public static int featureId(String name) {
        return FeatureIds.hashName(name);
    }

    /** Every node's scores. */
    public Scores evaluate(int[] indices, int[] values, int[] edgeChild, int[] edgeParent, int[] edgeLabel) {
        return evaluate(new State(indices, values, edgeChild, edgeParent, edgeLabel));
    }

    public Scores evaluate(State state) {
        return scoreKnownStates(Collections.singletonList(validateState(state)), null).get(0);
    }

    public List<Scores> evaluate(List<State> states) {
        return scoreKnownStates(validateStates(states), null);
    }

    /**
     * {@link #evaluate} on a worker thread, in one batch with the other calls that are waiting. The arrays are copied.
     * Any error completes the future exceptionally, and affects no other call. A cancelled call that has not started
     * is skipped. The future's callbacks run on no worker, so they may block.
     */
    public CompletableFuture<Scores> evaluateAsync(
            int[] indices, int[] values, int[] edgeChild, int[] edgeParent, int[] edgeLabel) {
        return evaluateAsync(new State(indices, values, edgeChild, edgeParent, edgeLabel));
    }

    public CompletableFuture<Scores> evaluateAsync(State state) {
        try {
            return batcher.submitState(validateState(state).copy());
        } catch (IllegalArgumentException error) {
            CompletableFuture<Scores> failed = new CompletableFuture<>();
            failed.completeExceptionally(error);
            return failed;
        }
    }

    /** The options' logits and the value. No other node is scored. Each option is an array of node indices. */
    public Decision decide(int[] indices, int[] values, int[] edgeChild, int[] edgeParent, int[] edgeLabel,
            int graphType, int[][] options) {
        return decide(new State(indices, values, edgeChild, edgeParent, edgeLabel), graphType, options);
    }

    public Decision decide(State state, int graphType, int[][] options) {
        Decision.validateOptions(graphType, options, validateState(state).getNodeCount());
        Scores scores = scoreKnownStates(Collections.singletonList(state), Collections.singletonList(options)).get(0);
        return new Decision(scores.optionLogits(graphType, options), scores);
    }

    public List<Decision> decide(List<State> states, int[] graphTypes, List<int[][]> options) {
        List<State> batch = validateStates(states);
        if (graphTypes == null || options == null
                || graphTypes.length != batch.size() || options.size() != batch.size()) {
            throw Errors.createArgumentError(
                    "graphTypes and options must have one entry for each of the %d states", batch.size());
        }
        List<int[][]> optionsByState = new ArrayList<>(options);
        for (int i = 0; i < graphTypes.length; i++) {
            try {
                Decision.validateOptions(graphTypes[i], optionsByState.get(i), batch.get(i).getNodeCount());
            } catch (IllegalArgumentException error) {
                throw Errors.addStateIndex(i, error);
            }
        }
        List<Decision> decisions = new ArrayList<>(batch.size());
        for (Scores scores : scoreKnownStates(batch, optionsByState)) {
            int i = decisions.size();
            decisions.add(new Decision(scores.optionLogits(graphTypes[i], optionsByState.get(i)), scores));
        }
        return decisions;
    }

    /** The acting player's expected result, from -1 to 1. No node is scored. */
    public float value(int[] indices, int[] values, int[] edgeChild, int[] edgeParent, int[] edgeLabel) {
        return value(new State(indices, values, edgeChild, edgeParent, edgeLabel));
    }

    public float value(State state) {
        List<State> batch = Collections.singletonList(validateState(state));
        return scoreKnownStates(batch, Collections.singletonList(NO_OPTIONS)).get(0).value();
    }

    public float[] values(List<State> states) {
        List<Scores> scores = scoreKnownStates(validateStates(states), Collections.nCopies(states.size(), NO_OPTIONS));
        float[] values = new float[scores.size()];
        for (int i = 0; i < values.length; i++) {
            values[i] = scores.get(i).value();
        }
        return values;
    }

    /** Clears the cache. */
    public void reset() {
        handle.callScorer(scorer -> {
            scorer.reset();
            return null;
        });
    }

    /** How much of the states so far the vocabulary contains. Also works after close, and in a shutdown hook. */
    public Coverage coverage() {
        return monitor.summarize();
    }

    /** The hit counts of both caches, since loading. Also works after close, and in a shutdown hook. */
    public CacheStatistics getCacheStatistics() {
        return handle.getCacheStatistics();
    }

    /** fp32, fp16, bf16 or int8. */
    public String precision() {
        return info.precision;
    }

    /** Whether the weights are synthetic, and so suit only tests and benchmarks. */
    public boolean isUntrained() {
        return info.isUntrained;
    }

    /**
     * Waits for the running calls, then frees the model, the cache and the buffers. Asynchronous calls that have not
     * started fail. Closing twice has no effect.
     */
    @Override
    public void close() {
        try {
            handle.close();
        } finally {
            batcher.close();
        }
    }

    private State validateState(State state) {
        if (state == null) {
            throw Errors.createArgumentError("the state is null");
        }
        state.validate(info.family);
        return state;
    }

    private List<State> validateStates(List<State> states) {
        if (states == null) {
            throw Errors.createArgumentError("states is null");
        }
        List<State> batch = new ArrayList<>(states.size());
        for (State state : states) {
            try {
                batch.add(validateState(state));
            } catch (IllegalArgumentException error) {
                throw Errors.addStateIndex(batch.size(), error);
            }
        }
        return batch;
    }

    private List<StateResult> scoreStates(List<State> states, List<int[][]> options) {
        List<StateResult> results = handle.callScorer(scorer -> scorer.score(states, options));
        monitor.addResults(states, results);
        return results;
    }

    private List<Scores> scoreKnownStates(List<State> states, List<int[][]> options) {
        List<Scores> scores = new ArrayList<>(states.size());
        for (StateResult result : scoreStates(states, options)) {
            scores.add(getKnownScores(scores.size(), result));
        }
        return scores;
    }

    private List<Supplier<Scores>> scoreAsyncBatch(List<State> states) {
        List<Supplier<Scores>> suppliers = new ArrayList<>(states.size());
        scoreStates(states, null).forEach(result -> suppliers.add(() -> getKnownScores(0, result)));
        return suppliers;
    }

    private Scores getKnownScores(int stateIndex, StateResult result) {
        monitor.requireKnownLeaf(stateIndex, result.coverage);
        return result.scores;
    }
}
