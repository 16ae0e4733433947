package netgraph.deploy;

import static netgraph.deploy.SharedAssertions.assertCallMatches;
import static netgraph.deploy.SharedAssertions.evaluateUncached;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Random;
import netgraph.deploy.tools.Golden;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

class CacheTest {
    private static final int TRACE_LENGTH = Fixtures.IS_THOROUGH ? 1500 : 100;

    /** The tree trace repeats states with their nodes permuted. The small caches evict constantly. */
    @ParameterizedTest
    @MethodSource(Fixtures.BUNDLES)
    void callsInAnyOrderMatchUncachedScores(Path bundle) throws IOException {
        List<Golden> trace = Fixtures.readTrace(bundle, Fixtures.PLAYED_TRACE, TRACE_LENGTH);
        List<Scores> expected = evaluateUncached(bundle, trace);
        Random random = new Random(0);
        for (Options options : Arrays.asList(
                new Options().cacheEntries(8), new Options().cacheEntries(100).threads(2), new Options())) {
            try (NetGraph net = NetGraph.load(bundle, options)) {
                for (int call = 0; call < 2 * trace.size(); call++) {
                    assertCallMatches(expected.get(call / 2), net, trace.get(call / 2), random.nextInt(3));
                }
                assertEquals(Fixtures.readInfo(bundle).formatVersion > 1,
                        net.getCacheStatistics().resultHits() > trace.size() / 3);
            }
        }
    }

    @Test
    void defaultCacheIsHalvedUntilItLeavesHalfOfTheFreeMemory() throws IOException {
        ModelInfo info = Fixtures.readInfo(Fixtures.BUNDLE_V2);
        assertEquals(4096, Scorer.limitDefaultCacheEntries(info, Long.MAX_VALUE));
        // 4 bytes per float, and 264 per entry for its key and its 32 index slots.
        long cacheBytes = 4097L * info.cacheParts * info.rowWidth * 4 + 2049L * info.resultTokens * 4 * 4 + 6144 * 264;
        assertEquals(4096, Scorer.limitDefaultCacheEntries(info, 2 * cacheBytes));
        assertEquals(2048, Scorer.limitDefaultCacheEntries(info, 2 * cacheBytes - 1));
        assertEquals(0, Scorer.limitDefaultCacheEntries(info, 0));
    }

    @ParameterizedTest
    @MethodSource(Fixtures.BUNDLES)
    void resetRestoresBitwiseIdenticalResultsAndMisses(Path bundle) throws IOException {
        List<Golden> trace = Fixtures.readTrace(bundle, Fixtures.PLAYED_TRACE, 100);
        float[][] values = new float[2][100];
        long[] computedSubtrees = new long[2];
        try (NetGraph net = NetGraph.load(bundle)) {
            for (int run = 0; run < 2; run++) {
                for (int i = 0; i < values[run].length; i++) {
                    values[run][i] = trace.get(i).search(net);
                }
                computedSubtrees[run] = net.getCacheStatistics().computedSubtrees();
                net.reset();
            }
        }
        assertArrayEquals(values[0], values[1]);
        assertEquals(2 * computedSubtrees[0], computedSubtrees[1]);
    }

    @Test
    void statisticsCountStatesAndTypedNodes() throws IOException {
        int card = NetGraph.featureId("CARD");
        int[] labels = {NetGraph.featureId("NONE"), NetGraph.featureId("NONE"), NetGraph.featureId("NONE")};
        // A ROOT with a leaf and two equal cards has 3 typed nodes and 2 distinct subtrees.
        State state = new State(new int[] {0, card, card, NetGraph.featureId("LifeTotal")}, new int[4],
                new int[] {1, 2, 3}, new int[3], labels);
        try (NetGraph net = NetGraph.load(Fixtures.BUNDLE_V2)) {
            net.value(state);
            net.value(state);
            CacheStatistics actual = net.getCacheStatistics();
            assertArrayEquals(new long[] {2, 1, 6, 2},
                    new long[] {actual.states(), actual.resultHits(), actual.typedNodes(), actual.computedSubtrees()});
            assertTrue(actual.toString().matches("result hit rate 50.0% .* subtree hit rate 66.7% .*"),
                    actual::toString);
        }
    }
}
