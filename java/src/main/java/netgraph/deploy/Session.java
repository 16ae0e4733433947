package netgraph.deploy;

import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import ai.onnxruntime.OrtLoggingLevel;
import ai.onnxruntime.OrtSession;
import java.io.IOException;
import java.util.Deque;
import java.util.LinkedHashSet;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentLinkedDeque;

/** ONNX Runtime's session and its input buffers. Threads may share one. */
final class Session implements AutoCloseable {
    final ModelInfo info;
    final OrtEnvironment environment;

    private final OrtSession.SessionOptions sessionOptions;
    private final OrtSession session;
    private final Set<String> allOutputs;
    /** Each requested output costs several native calls and a copy. */
    private final Set<String> valueOutputs;
    private final Deque<Feed> idleFeeds = new ConcurrentLinkedDeque<>();

    Session(ModelFile model, int threadCount) throws IOException {
        info = model.info;
        environment = NativeRuntime.getEnvironment();
        NativeRuntime.requireVersion(info.minOnnxRuntime, model.name + ": this " + info.precision + " model");
        sessionOptions = new OrtSession.SessionOptions();
        try {
            sessionOptions.setIntraOpNumThreads(threadCount);
            sessionOptions.addConfigEntry("session.intra_op.allow_spinning", "0");
            sessionOptions.setSessionLogLevel(OrtLoggingLevel.ORT_LOGGING_LEVEL_ERROR); // unused defaults log warnings
            sessionOptions.setMemoryPatternOptimization(false); // shapes inside the graph depend on the data
            sessionOptions.setCPUArenaAllocator(false); // threads contend for its lock, and it retains its memory
            session = environment.createSession(model.content, sessionOptions);
            allOutputs = session.getOutputNames();
            valueOutputs = new LinkedHashSet<>(allOutputs);
            valueOutputs.removeAll(BatchOutputs.POLICY_OUTPUTS);
        } catch (OrtException error) {
            sessionOptions.close();
            String hint = info.precision.equals("bf16") ? "a CPU cannot run bf16, so export it at fp32 or int8"
                    : "copy or export it again";
            throw new IOException(
                    model.name + ": ONNX Runtime cannot load the model (" + error.getMessage() + "); " + hint, error);
        }
    }

    /** Runs one batch of validated states. {@code options} is as for {@link Feed#addStates}. */
    BatchOutputs run(List<State> states, List<int[][]> options, List<RingCache> rings) throws OrtException {
        Feed idle = idleFeeds.pollFirst();
        Feed feed = idle != null ? idle : new Feed(environment);
        long[][] windows = new long[rings.size()][];
        try {
            feed.addStates(states, options);
            for (int i = 0; i < windows.length; i++) {
                windows[i] = rings.get(i).acquireReadWindow();
                feed.addCache(i, rings.get(i), windows[i]);
            }
            return new BatchOutputs(session.run(feed.inputs, Feed.isValueOnly(options) ? valueOutputs : allOutputs));
        } finally {
            for (int i = 0; i < windows.length && windows[i] != null; i++) {
                rings.get(i).releaseReadWindow(windows[i]);
            }
            feed.clear();
            idleFeeds.addFirst(feed);
        }
    }

    /** No call may be running. */
    @Override
    public void close() {
        try {
            session.close();
        } catch (OrtException error) {
            throw new IllegalStateException("ONNX Runtime cannot close its session: " + error.getMessage(), error);
        } finally {
            idleFeeds.forEach(Feed::close);
            idleFeeds.clear();
            sessionOptions.close(); // must outlive the session
        }
    }
}
