package netgraph.deploy;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.io.IOException;
import java.nio.file.Path;
import netgraph.deploy.tools.Golden;
import org.junit.jupiter.api.Test;

/** Compiles and runs the example of docs/java.md. */
class ExampleTest {
    private static float[] runExample(Path bundle, int[] indices, int[] values, int[] edgeChild, int[] edgeParent,
            int[] edgeLabel, int graphType, int[][] options, boolean[] noBonus) throws IOException {
        // example
        try (NetGraph net = NetGraph.load(bundle)) { // a Path: a bundle, or a bare model.onnx
            Scores s = net.evaluate(indices, values, edgeChild, edgeParent, edgeLabel);
            float[] priority = s.priority(); // one score per node, in input order; s.target() likewise
            float[] use = s.use(); // no, yes

            State state = new State(indices, values, edgeChild, edgeParent, edgeLabel);
            Decision d = net.decide(state, graphType, options); // faster: only the options' nodes
            double[] priors = d.priors(noBonus); // true for Pass and for mana abilities
            float value = net.value(state); // fastest
            // end
            return new float[] {s.value(), d.value(), value};
        }
    }

    @Test
    void exampleRunsAndMatchesTheDocs() throws IOException {
        Golden golden = Fixtures.readBundleGoldens(Fixtures.BUNDLE_V2).get(0);
        Golden.Encoded arrays = golden.arrays;
        for (float value : runExample(Fixtures.BUNDLE_V2, arrays.indices, arrays.values, arrays.edgeChild,
                arrays.edgeParent, arrays.edgeLabel, golden.graphType, golden.options,
                new boolean[golden.options.length])) {
            assertEquals(golden.expected.value, value, SharedAssertions.TOLERANCE);
        }
        SharedAssertions.assertExampleIsInDocs(ExampleTest.class);
    }
}
