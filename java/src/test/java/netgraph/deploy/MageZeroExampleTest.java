package netgraph.deploy;

import static netgraph.deploy.SharedAssertions.TOLERANCE;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import java.io.IOException;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.UUID;
import netgraph.deploy.tools.Golden;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

/** Compiles and runs the MageZero recipe of docs/java.md. */
class MageZeroExampleTest {
    // example
    final class Evaluation {
        final float value;
        final Map<UUID, Float> policy; // null where the search reads none

        Evaluation(NetGraph net, FeatureGraph graph, int graphType, boolean readsPolicy) {
            FeatureGraph.GraphArrays arrays = graph.getGraphArrays();
            State state = new State(arrays.ids, arrays.values, arrays.edgeChild, arrays.edgeParent, arrays.edgeLabel);
            if (!readsPolicy) {
                value = net.value(state);
                policy = null;
                return;
            }
            Scores scores = net.evaluate(state);
            value = scores.value();
            policy = new HashMap<>();
            if (graphType == Decision.USE) {
                policy.put(FeatureGraph.USE_FALSE_ID, scores.use()[0]);
                policy.put(FeatureGraph.USE_TRUE_ID, scores.use()[1]);
            } else {
                float[] head = graphType == Decision.TARGET ? scores.target() : scores.priority();
                for (int node = 0; node < head.length; node++) {
                    policy.put(arrays.order.get(node), head[node]);
                }
            }
        }
    }
    // end

    /** A test double with the names that the recipe uses from MageZero's class. */
    static final class FeatureGraph {
        static final UUID USE_FALSE_ID = new UUID(1, 0);
        static final UUID USE_TRUE_ID = new UUID(1, 1);

        static final class GraphArrays {
            final List<UUID> order = new ArrayList<>();
            int[] ids, values, edgeChild, edgeParent, edgeLabel;
        }

        private final GraphArrays arrays = new GraphArrays();

        FeatureGraph(Golden.Encoded state) {
            arrays.ids = state.indices;
            arrays.values = state.values;
            arrays.edgeChild = state.edgeChild;
            arrays.edgeParent = state.edgeParent;
            arrays.edgeLabel = state.edgeLabel;
            while (arrays.order.size() < state.indices.length) {
                arrays.order.add(new UUID(0, arrays.order.size()));
            }
        }

        GraphArrays getGraphArrays() {
            return arrays;
        }
    }

    private static void assertPolicy(Double[] expected, Map<UUID, Float> policy) {
        assertEquals(expected.length, policy.size());
        for (int node = 0; node < expected.length; node++) {
            assertEquals(expected[node] == null ? Double.NEGATIVE_INFINITY : expected[node],
                    policy.get(new UUID(0, node)), TOLERANCE);
        }
    }

    @ParameterizedTest
    @MethodSource(Fixtures.BUNDLES)
    void everyDecisionTypeGetsItsHeadByNodeId(Path bundle) throws IOException {
        Golden golden = Fixtures.readBundleGoldens(bundle).stream()
                .filter(candidate -> candidate.expected.priority != null).findFirst().get();
        Golden.Expected expected = golden.expected;
        FeatureGraph graph = new FeatureGraph(golden.arrays);
        try (NetGraph net = NetGraph.load(bundle)) {
            Evaluation valueOnly = new Evaluation(net, graph, Decision.PRIORITY, false);
            assertEquals(expected.value, valueOnly.value, TOLERANCE);
            assertNull(valueOnly.policy);
            for (int graphType : new int[] {Decision.PRIORITY, Decision.NUMBER, Decision.CHOICE}) {
                assertPolicy(expected.priority, new Evaluation(net, graph, graphType, true).policy);
            }
            assertPolicy(expected.target, new Evaluation(net, graph, Decision.TARGET, true).policy);
            Evaluation use = new Evaluation(net, graph, Decision.USE, true);
            assertEquals(expected.value, use.value, TOLERANCE);
            assertEquals(expected.use[0], use.policy.get(FeatureGraph.USE_FALSE_ID), TOLERANCE);
            assertEquals(expected.use[1], use.policy.get(FeatureGraph.USE_TRUE_ID), TOLERANCE);
        }
    }

    @Test
    void exampleMatchesTheDocs() throws IOException {
        SharedAssertions.assertExampleIsInDocs(MageZeroExampleTest.class);
    }
}
