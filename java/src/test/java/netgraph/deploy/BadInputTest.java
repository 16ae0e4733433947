package netgraph.deploy;

import static java.nio.charset.StandardCharsets.UTF_8;
import static netgraph.deploy.SharedAssertions.TOLERANCE;
import static netgraph.deploy.SharedAssertions.assertRejected;
import static org.junit.jupiter.api.Assertions.assertEquals;

import com.google.gson.JsonParser;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import netgraph.deploy.tools.Golden;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class BadInputTest {
    private static final Class<IllegalArgumentException> INVALID = IllegalArgumentException.class;
    private static final int[] EMPTY = {};
    private static final int[] ZERO = {0};
    private static final State ROOT_ONLY = new State(ZERO, ZERO, EMPTY, EMPTY, EMPTY);

    /** The reader rejects the values that an int[] cannot hold, and the call rejects the others. */
    @Test
    void invalidStatesAreRejectedAndAffectNoLaterCall(@TempDir Path directory) throws IOException {
        Golden valid = Fixtures.readBundleGoldens(Fixtures.BUNDLE_V1).get(0);
        List<String> lines = Files.readAllLines(Fixtures.DATA.resolve("invalid-states.jsonl"));
        assertEquals(16, lines.size());
        try (NetGraph net = NetGraph.load(Fixtures.BUNDLE_V1)) {
            for (String line : lines) {
                Path file = Files.write(directory.resolve("state.jsonl"), line.getBytes(UTF_8));
                String expectedText = JsonParser.parseString(line).getAsJsonObject().get("names").getAsString();
                Golden invalid;
                try {
                    invalid = Golden.read(file, 1).get(0);
                } catch (IOException error) {
                    assertRejected(IOException.class, "line 1: " + expectedText, () -> Golden.read(file, 1));
                    continue;
                }
                assertRejected(INVALID, expectedText,
                        () -> net.decide(invalid.state(), invalid.graphType, invalid.options));
                assertEquals(valid.expected.value, net.value(valid.state()), TOLERANCE);
            }
        }
    }

    @Test
    void inputOverALimitIsRejected() throws IOException {
        int[] nodes = new int[65_537];
        int[] typedNodes = new int[8_193];
        int[] edges = new int[131_073];
        int[][] options = new int[65_537][];
        Arrays.fill(options, ZERO);
        try (NetGraph net = NetGraph.load(Fixtures.BUNDLE_V2)) {
            assertRejected(INVALID, "indices has 65,537 entries; the limit per state is 65,536",
                    () -> net.value(nodes, nodes, EMPTY, EMPTY, EMPTY));
            assertRejected(INVALID, "the state has 8,193 typed nodes; the limit is 8,192",
                    () -> net.value(typedNodes, typedNodes, EMPTY, EMPTY, EMPTY));
            assertRejected(INVALID, "the limit per state is 131,072", () -> net.value(ZERO, ZERO, edges, edges, edges));
            assertRejected(INVALID, "options has 65,537 entries; the limit is 65,536",
                    () -> net.decide(ROOT_ONLY, 0, options));
            assertEquals(65_536, net.decide(ROOT_ONLY, 0, Arrays.copyOf(options, 65_536)).logits().length);
        }
    }

    @Test
    void batchErrorsNameTheStateIndex() throws IOException {
        List<int[][]> options = Arrays.asList(new int[][] {{0}}, new int[][] {{0}, {9}});
        try (NetGraph net = NetGraph.load(Fixtures.BUNDLE_V2)) {
            assertRejected(INVALID, "states[1]: the state is null", () -> net.evaluate(Arrays.asList(ROOT_ONLY, null)));
            assertRejected(INVALID, "states[1]: options[1] contains node index 9, outside [0, 1)",
                    () -> net.decide(Arrays.asList(ROOT_ONLY, ROOT_ONLY), new int[2], options));
        }
    }

    @Test
    void optionsOutOfRangeAreRejected() {
        assertRejected(INVALID, "threads must be an integer in [1, 256], not 0", () -> new Options().threads(0));
        assertRejected(INVALID, "cacheEntries must be an integer in [0, 262144]", () -> new Options().cacheEntries(-1));
        assertRejected(INVALID, "asyncWorkers", () -> new Options().asyncWorkers(0));
    }
}
