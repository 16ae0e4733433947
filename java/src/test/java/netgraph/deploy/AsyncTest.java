package netgraph.deploy;

import static netgraph.deploy.SharedAssertions.assertSameScores;
import static netgraph.deploy.SharedAssertions.evaluateUncached;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;
import java.util.stream.Collectors;
import netgraph.deploy.tools.Golden;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.ValueSource;

@Timeout(120)
class AsyncTest {
    private static final List<Golden> TRACE = Fixtures.readGoldens(Fixtures.SEARCH_TRACE, 80);

    private static void assertFailed(String expectedText, Future<?> future) {
        String message = assertThrows(ExecutionException.class, future::get).getCause().getMessage();
        assertTrue(message.contains(expectedText), message);
    }

    @Test
    void eachCallGetsItsOwnResultOrError() throws Exception {
        List<Scores> expected = evaluateUncached(Fixtures.BUNDLE_V2, TRACE);
        State outOfVocabulary = new State(new int[] {0, 11}, new int[2], new int[0], new int[0], new int[0]);
        List<Future<Scores>> results = new ArrayList<>();
        List<Future<Scores>> rejections = new ArrayList<>();
        try (NetGraph net = NetGraph.load(Fixtures.BUNDLE_V2, new Options().asyncWorkers(2))) {
            for (Golden golden : TRACE) {
                State reused = golden.state().copy();
                results.add(net.evaluateAsync(reused));
                Arrays.fill(reused.getIndices(), 0);
                rejections.add(net.evaluateAsync(outOfVocabulary));
            }
            assertFailed("the state has no indices", net.evaluateAsync(null, null, null, null, null));
            for (int i = 0; i < TRACE.size(); i++) {
                assertSameScores(expected.get(i), results.get(i).get());
                assertFailed("0 of 1 leaf ids", rejections.get(i));
            }
            assertEquals(2 * TRACE.size(), net.coverage().states());
        }
    }

    @Test
    void waitingStatesRunAsBatchesAndAFailureIsIsolated() throws Exception {
        State valid = TRACE.get(0).state();
        State failing = TRACE.get(1).state();
        CompletableFuture<Void> hasStarted = new CompletableFuture<>();
        CompletableFuture<Void> mayFinish = new CompletableFuture<>();
        List<Integer> batchSizes = new ArrayList<>();
        try (AsyncBatcher batcher = new AsyncBatcher(1, states -> {
            hasStarted.complete(null);
            mayFinish.join();
            batchSizes.add(states.size());
            if (states.contains(failing)) {
                throw new ArithmeticException("overflow");
            }
            return Collections.nCopies(states.size(), () -> null);
        })) {
            batcher.submitState(valid);
            hasStarted.get();
            Collections.nCopies(32, valid).forEach(batcher::submitState);
            Future<?> failed = batcher.submitState(failing);
            Future<?> last = batcher.submitState(valid);
            mayFinish.complete(null);
            last.get();
            assertFailed("overflow", failed);
        }
        assertEquals(Arrays.asList(1, 32, 2, 1, 1), batchSizes);
    }

    @Test
    void aCallbackMayWaitForAnotherCall() throws Exception {
        State state = TRACE.get(0).state();
        try (NetGraph net = NetGraph.load(Fixtures.BUNDLE_V2, new Options().asyncWorkers(1))) {
            List<Future<Scores>> futures = new ArrayList<>();
            while (futures.size() < 200) {
                futures.add(net.evaluateAsync(state).thenApply(scores -> net.evaluateAsync(state).join()));
            }
            Scores expected = net.evaluate(state);
            for (Future<Scores> future : futures) {
                assertSameScores(expected, future.get());
            }
        }
    }

    /** One worker, whose first batch waits for {@code mayStart}, so that callers act on their futures before it. */
    private static AsyncBatcher createPausedBatcher(CompletableFuture<Void> mayStart, List<State> scoredStates) {
        CompletableFuture<Void> hasStarted = new CompletableFuture<>();
        AsyncBatcher batcher = new AsyncBatcher(1, states -> {
            hasStarted.complete(null);
            mayStart.join();
            scoredStates.addAll(states);
            return Collections.nCopies(states.size(), () -> null);
        });
        batcher.submitState(null);
        hasStarted.join();
        return batcher;
    }

    @ParameterizedTest
    @ValueSource(booleans = {false, true})
    void blockedCallbacksDelayNoOtherFuture(boolean isClosedFirst) throws Exception {
        CompletableFuture<Void> mayStart = new CompletableFuture<>();
        CountDownLatch remainingCallbacks = new CountDownLatch(40);
        CompletableFuture<Void> mayReturn = new CompletableFuture<>();
        try (AsyncBatcher batcher = createPausedBatcher(mayStart, new ArrayList<>())) {
            for (int i = 0; i < 40; i++) {
                batcher.submitState(null).thenRun(() -> {
                    remainingCallbacks.countDown();
                    mayReturn.join();
                });
            }
            if (isClosedFirst) {
                batcher.close();
            }
            mayStart.complete(null);
            assertTrue(remainingCallbacks.await(60, TimeUnit.SECONDS));
        } finally {
            mayReturn.complete(null);
        }
    }

    @Test
    void cancelledRequestsAreSkipped() throws Exception {
        State cancelled = TRACE.get(0).state();
        State kept = TRACE.get(1).state();
        CompletableFuture<Void> mayStart = new CompletableFuture<>();
        List<State> scoredStates = new ArrayList<>();
        try (AsyncBatcher batcher = createPausedBatcher(mayStart, scoredStates)) {
            Collections.nCopies(100, cancelled).forEach(state -> batcher.submitState(state).cancel(false));
            Future<?> last = batcher.submitState(kept);
            mayStart.complete(null);
            last.get();
        }
        assertEquals(Arrays.asList(null, kept), scoredStates);
    }

    @Test
    void closeInACallbackCompletesEveryFutureAndEndsTheWorkers() throws Exception {
        NetGraph net = NetGraph.load(Fixtures.BUNDLE_V2, new Options().asyncWorkers(1));
        List<CompletableFuture<Scores>> futures = TRACE.stream()
                .map(golden -> net.evaluateAsync(golden.state())).collect(Collectors.toList());
        futures.get(10).thenRun(net::close).get();
        for (CompletableFuture<Scores> future : futures) {
            if (future.handle((scores, error) -> error != null).get()) {
                assertFailed("closed", future);
            }
        }
        assertFailed("closed", net.evaluateAsync(TRACE.get(0).state()));
        for (Thread thread : Thread.getAllStackTraces().keySet()) {
            if (thread.getName().matches("netgraph-(worker|callback)")) {
                thread.join(10_000);
                assertEquals(Thread.State.TERMINATED, thread.getState());
            }
        }
    }
}
