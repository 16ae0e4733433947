package netgraph.deploy;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.concurrent.RejectedExecutionException;
import java.util.concurrent.ThreadFactory;
import java.util.concurrent.ThreadPoolExecutor;
import java.util.concurrent.TimeUnit;
import java.util.function.Function;
import java.util.function.Supplier;

/**
 * Runs the states that are waiting as one batch whenever a worker is free. It never waits for more to arrive.
 *
 * <p>Completing a future runs its callbacks, which may block. So each completion gets an idle thread of an unbounded
 * pool, and never delays a worker or another future.
 */
final class AsyncBatcher implements AutoCloseable {
    private static final long IDLE_TIMEOUT_SECONDS = 30;

    private final Function<List<State>, List<Supplier<Scores>>> score;
    private final Queue<Request> requests = new ConcurrentLinkedQueue<>();
    private final ExecutorService completions = Executors.newCachedThreadPool(createThreadFactory("netgraph-callback"));
    private final ThreadPoolExecutor workers;

    /** {@code score} returns one supplier per state, which may reject it. Threads start at the first request. */
    AsyncBatcher(int workerCount, Function<List<State>, List<Supplier<Scores>>> score) {
        this.score = score;
        workers = new ThreadPoolExecutor(workerCount, workerCount, IDLE_TIMEOUT_SECONDS, TimeUnit.SECONDS,
                new LinkedBlockingQueue<>(), createThreadFactory("netgraph-worker")) {
            @Override
            protected void terminated() {
                completions.shutdown();
            }
        };
        workers.allowCoreThreadTimeOut(true);
    }

    CompletableFuture<Scores> submitState(State state) {
        Request request = new Request(state);
        requests.add(request);
        try {
            workers.execute(this::runWaitingRequests);
        } catch (RejectedExecutionException closed) {
            requests.remove(request);
            request.future.completeExceptionally(Errors.createClosedError());
        }
        return request.future;
    }

    /** The workers end once they have passed the waiting requests to {@code score}. Does not wait for that. */
    @Override
    public void close() {
        workers.shutdown();
    }

    private static ThreadFactory createThreadFactory(String name) {
        return task -> {
            Thread thread = new Thread(task, name);
            thread.setDaemon(true);
            return thread;
        };
    }

    private void runWaitingRequests() {
        for (List<Request> batch; !(batch = takeBatch()).isEmpty(); ) {
            runBatch(batch);
        }
    }

    /** Skips the requests that their callers have cancelled, or completed on a timeout. */
    private List<Request> takeBatch() {
        List<Request> batch = new ArrayList<>();
        for (Request request; batch.size() < Scorer.MAX_BATCH_STATES && (request = requests.poll()) != null; ) {
            if (!request.future.isDone()) {
                batch.add(request);
            }
        }
        return batch;
    }

    /** A batch that fails is run state by state, so that an invalid state affects no other. */
    private void runBatch(List<Request> batch) {
        List<State> states = new ArrayList<>(batch.size());
        batch.forEach(request -> states.add(request.state));
        List<Supplier<Scores>> results;
        try {
            results = score.apply(states);
        } catch (RuntimeException | Error error) {
            if (batch.size() == 1) {
                dispatchCompletion(() -> batch.get(0).future.completeExceptionally(error));
            } else {
                batch.forEach(request -> runBatch(Collections.singletonList(request)));
            }
            return;
        }
        for (int i = 0; i < batch.size(); i++) {
            Request request = batch.get(i);
            Supplier<Scores> result = results.get(i);
            dispatchCompletion(() -> request.complete(result));
        }
    }

    private void dispatchCompletion(Runnable completion) {
        try {
            completions.execute(completion);
        } catch (OutOfMemoryError threadLimitReached) {
            completion.run(); // otherwise the future would never complete
        }
    }

    private static final class Request {
        final State state;
        final CompletableFuture<Scores> future = new CompletableFuture<>();

        Request(State state) {
            this.state = state;
        }

        void complete(Supplier<Scores> result) {
            try {
                future.complete(result.get());
            } catch (RuntimeException error) {
                future.completeExceptionally(error);
            }
        }
    }
}
