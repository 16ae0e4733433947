package netgraph.deploy;

import static netgraph.deploy.SharedAssertions.assertCallMatches;
import static netgraph.deploy.SharedAssertions.assertRejected;
import static netgraph.deploy.SharedAssertions.evaluateUncached;

import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import netgraph.deploy.tools.Golden;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

@Timeout(600)
class ConcurrencyTest {
    private static final int THREAD_COUNT = 64;

    @ParameterizedTest
    @MethodSource(Fixtures.BUNDLES)
    void threadsShareAnEvictingCacheAndCloseWaitsForThem(Path bundle) throws Exception {
        List<Golden> trace = Fixtures.readTrace(bundle, Fixtures.SEARCH_TRACE, 100);
        List<Scores> expected = evaluateUncached(bundle, trace);
        CountDownLatch remainingCalls = new CountDownLatch(Fixtures.IS_THOROUGH ? 10_000 : 500);
        ExecutorService pool = Executors.newFixedThreadPool(THREAD_COUNT);
        List<Future<?>> workers = new ArrayList<>();
        NetGraph net = NetGraph.load(bundle, new Options().cacheEntries(200));
        for (int thread = 0; thread < THREAD_COUNT; thread++) {
            int firstCall = thread * 7;
            workers.add(pool.submit(() -> assertRejected(IllegalStateException.class, "closed", () -> {
                for (int call = firstCall; ; call++) {
                    int index = call % trace.size();
                    remainingCalls.countDown();
                    assertCallMatches(expected.get(index), net, trace.get(index), firstCall + call);
                }
            })));
        }
        pool.shutdown();
        while (remainingCalls.getCount() > 0 && !pool.isTerminated()) {
            Thread.sleep(5);
        }
        net.close();
        net.close();
        for (Future<?> worker : workers) {
            worker.get();
        }
        assertRejected(IllegalStateException.class, "closed", net::reset);
    }
}
