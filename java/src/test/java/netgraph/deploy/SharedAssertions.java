package netgraph.deploy;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.List;
import netgraph.deploy.tools.Golden;
import org.junit.jupiter.api.function.Executable;

/** Assertions that several test classes share. */
final class SharedAssertions {
    static final float TOLERANCE = 1e-4f;

    private SharedAssertions() {}

    static void assertRejected(Class<? extends Exception> type, String expectedText, Executable call) {
        String message = assertThrows(type, call).getMessage();
        assertTrue(message.contains(expectedText), message);
    }

    static void assertSameScores(Scores expected, Scores actual) {
        assertArrayEquals(expected.priority(), actual.priority(), TOLERANCE);
        assertArrayEquals(expected.target(), actual.target(), TOLERANCE);
        assertArrayEquals(expected.use(), actual.use(), TOLERANCE);
        assertEquals(expected.valueX(), actual.valueX(), TOLERANCE);
    }

    /** Makes one of the three calls, chosen by {@code callIndex}: value, decide or evaluate. */
    static void assertCallMatches(Scores expected, NetGraph net, Golden golden, int callIndex) {
        if (callIndex % 3 == 1 && golden.options != null) {
            Decision actual = net.decide(golden.state(), golden.graphType, golden.options);
            assertArrayEquals(expected.optionLogits(golden.graphType, golden.options), actual.logits(), TOLERANCE);
            assertEquals(expected.valueX(), actual.valueX(), TOLERANCE);
        } else if (callIndex % 3 == 2) {
            assertSameScores(expected, net.evaluate(golden.state()));
        } else {
            assertEquals(expected.value(), net.value(golden.state()), TOLERANCE);
        }
    }

    /** docs/java.md must contain the class's lines between its example and end comments, at any indentation. */
    static void assertExampleIsInDocs(Class<?> testClass) throws IOException {
        String source = readNormalized("src/test/java/netgraph/deploy/" + testClass.getSimpleName() + ".java");
        assertTrue(readNormalized("../docs/java.md").contains(source.split("// example|// end")[1].trim()));
    }

    private static String readNormalized(String path) throws IOException {
        return Fixtures.readText(Paths.get(path)).replaceAll("\\s+", " ");
    }

    /** The expected scores for states that have no goldens for this bundle. */
    static List<Scores> evaluateUncached(Path bundle, List<Golden> goldens) throws IOException {
        try (NetGraph net = NetGraph.load(bundle, new Options().cacheEntries(0))) {
            return net.evaluate(Fixtures.getStates(goldens));
        }
    }
}
