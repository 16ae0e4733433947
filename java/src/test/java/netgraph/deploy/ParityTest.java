package netgraph.deploy;

import static java.nio.charset.StandardCharsets.UTF_8;
import static netgraph.deploy.SharedAssertions.TOLERANCE;
import static netgraph.deploy.SharedAssertions.assertRejected;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import com.google.gson.FieldNamingPolicy;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonParser;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;
import netgraph.deploy.tools.Check;
import netgraph.deploy.tools.Golden;
import netgraph.deploy.tools.Parity;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.MethodSource;

class ParityTest {
    private final ByteArrayOutputStream output = new ByteArrayOutputStream();

    private void assertCheckStatus(int expected, Object... arguments) {
        String[] argumentStrings = Arrays.stream(arguments).map(Object::toString).toArray(String[]::new);
        assertEquals(expected, Check.run(new PrintStream(output), argumentStrings), output::toString);
    }

    @ParameterizedTest
    @MethodSource(Fixtures.BUNDLES)
    void bundleOfEveryFormatVersionPasses(Path bundle) throws IOException {
        assertEquals("bundle-v" + Fixtures.readInfo(bundle).formatVersion, bundle.getFileName().toString());
        assertCheckStatus(0, bundle);
        assertCheckStatus(0, bundle.resolve("model.onnx"));
    }

    @Test
    void fullSizeBundlePasses() {
        assumeTrue(Fixtures.IS_THOROUGH || Boolean.getBoolean("netgraph.fullSize"));
        assertCheckStatus(0, Fixtures.SAMPLE);
        System.out.println(output.toString().split("\n")[0]);
        assertCheckStatus(0, Fixtures.SAMPLE, Fixtures.ODD_STATES);
    }

    @Test
    void fullSizeSearchPassesThroughAnEvictingCache() throws IOException {
        assumeTrue(Fixtures.IS_THOROUGH);
        Parity parity = new Parity("fp32");
        try (NetGraph net = NetGraph.load(Fixtures.SAMPLE, new Options().cacheEntries(100).threads(2))) {
            for (Golden golden : Fixtures.readGoldens(Fixtures.SEARCH_TRACE)) {
                parity.add(golden, net.decide(golden.state(), golden.graphType, golden.options));
            }
        }
        assertTrue(parity.passed(), parity::toString);
    }

    @Test
    void wrongNodeScoreFailsEveryModeThatScoresAllNodes(@TempDir Path directory) throws IOException {
        Golden golden = Fixtures.readBundleGoldens(Fixtures.BUNDLE_V2).get(1);
        golden.expected.priority[0] += 3e-4;
        String line = new GsonBuilder().setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES).create()
                .toJson(golden).replace("\"arrays\"", "\"state\"");
        Path file = Files.write(directory.resolve("goldens.jsonl"), ("\uFEFF" + line + "\r\n\r\n").getBytes(UTF_8));
        assertCheckStatus(1, Fixtures.BUNDLE_V2, file);
        for (String mode : Arrays.asList("batched", "filling cache", "warm cache")) {
            assertTrue(output.toString().matches("(?s).*" + mode + " +node_scores 0.000[23].*"), output::toString);
        }
    }

    @Test
    void badInputHasStatus2(@TempDir Path directory) throws IOException {
        assertCheckStatus(2, directory.resolve("absent"));
        assertCheckStatus(2, Fixtures.BUNDLE_V2, "--cuda");
        assertCheckStatus(2, Fixtures.BUNDLE_V2, Fixtures.DATA.resolve("invalid-states.jsonl"));
        assertCheckStatus(2, Files.copy(Fixtures.BUNDLE_V2.resolve("model.onnx"), directory.resolve("model.onnx")));
        assertTrue(output.toString().contains("is a bare model with no goldens"), output::toString);
    }

    @Test
    void limitsAreTheDocumentedOnes() throws IOException {
        String text = Fixtures.readText(Fixtures.DATA.resolve("parity-limits.json"));
        JsonParser.parseString(text).getAsJsonObject().asMap().forEach((precision, limits) -> {
            Map<String, Double> expected = new HashMap<>();
            limits.getAsJsonObject().asMap().forEach((key, limit) -> expected.put(key, limit.getAsDouble()));
            assertEquals(expected, Parity.limits(precision));
        });
        assertRejected(IllegalArgumentException.class, "unsupported precision 'int4'", () -> new Parity("int4"));
        assertFalse(new Parity("fp32").passed());
    }

    @Test
    void batchedDecisionsAndValuesMatchGoldens() throws IOException {
        List<Golden> goldens = Fixtures.readBundleGoldens(Fixtures.BUNDLE_V2);
        goldens.addAll(goldens);
        goldens.addAll(goldens); // more than one batch
        List<State> states = Fixtures.getStates(goldens);
        try (NetGraph net = NetGraph.load(Fixtures.BUNDLE_V2)) {
            float[] values = net.values(states);
            List<Decision> decisions = net.decide(states,
                    goldens.stream().mapToInt(golden -> golden.graphType).toArray(),
                    goldens.stream().map(golden -> golden.options).collect(Collectors.toList()));
            for (int i = 0; i < goldens.size(); i++) {
                Golden.Expected expected = goldens.get(i).expected;
                assertEquals(expected.value, values[i], TOLERANCE);
                assertArrayEquals(expected.optionLogits, decisions.get(i).logits(), TOLERANCE);
                assertEquals(1 / (1 + Math.exp(-2 * expected.valueX)), decisions.get(i).winProbability(), TOLERANCE);
            }
        }
        assertEquals(1, new Decision(new double[] {1, 3, 2}, null).best());
    }
}
