package netgraph.deploy;

import static netgraph.deploy.SharedAssertions.assertRejected;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import com.google.gson.Gson;
import com.google.gson.JsonArray;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.IOException;
import java.nio.FloatBuffer;
import java.nio.LongBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import java.util.stream.Stream;
import org.junit.jupiter.api.DynamicTest;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.TestFactory;
import org.junit.jupiter.api.function.ThrowingConsumer;

/** The vectors that tests/test_conformance.py runs too. tests/data/conformance/README.md describes them. */
class ConformanceTest {
    private static final Gson GSON = new Gson();

    private static JsonElement readVectors(String name) throws IOException {
        return JsonParser.parseString(Fixtures.readText(Fixtures.DATA.resolve("conformance/" + name + ".json")));
    }

    private static Stream<JsonObject> getObjects(JsonElement array) {
        return array.getAsJsonArray().asList().stream().map(JsonElement::getAsJsonObject);
    }

    private static Stream<DynamicTest> createTests(JsonElement cases, ThrowingConsumer<JsonObject> test) {
        return DynamicTest.stream(getObjects(cases), vector -> vector.get("why").getAsString(), test);
    }

    private static <T> T getField(JsonObject object, String key, Class<T> type) {
        return GSON.fromJson(object.get(key), type);
    }

    /** The graph's lookup: the sequence number of each key that hits. An entry's row is its key. */
    private static JsonObject findReadableKeys(RingCache ring, long[] window, List<Long> storedKeys) {
        LongBuffer index = ring.inputs.get("cache_index").getLongBuffer();
        LongBuffer keys = ring.inputs.get("cache_keys").getLongBuffer();
        JsonObject readable = new JsonObject();
        for (long key : storedKeys) {
            long sequenceNumber = index.get((int) Math.floorMod(key, (long) index.limit()));
            int slot = (int) (sequenceNumber % keys.limit());
            if (window[0] <= sequenceNumber && sequenceNumber < window[1] && keys.get(slot) == key) {
                assertEquals(key, ring.inputs.get("cache_rows").getFloatBuffer().get(slot + 1));
                readable.addProperty(Long.toString(key), sequenceNumber);
            }
        }
        return readable;
    }

    @TestFactory
    Stream<DynamicTest> ringCache() throws IOException {
        return createTests(readVectors("ring-cache"), vector -> {
            Map<JsonElement, long[]> windows = new HashMap<>();
            List<Long> storedKeys = new ArrayList<>();
            int capacity = vector.get("capacity").getAsInt();
            try (RingCache ring = new RingCache(NativeRuntime.getEnvironment(), "cache", capacity, 1, 1)) {
                getObjects(vector.get("steps")).forEach(step -> {
                    if (step.has("store")) {
                        ring.storeEntries(LongBuffer.wrap(getField(step, "store", long[].class)),
                                FloatBuffer.wrap(getField(step, "store", float[].class)));
                        Collections.addAll(storedKeys, getField(step, "store", Long[].class));
                    } else if (step.has("acquire")) {
                        windows.put(step.get("acquire"), ring.acquireReadWindow());
                        assertArrayEquals(getField(step, "window", long[].class), windows.get(step.get("acquire")));
                    } else if (step.has("read")) {
                        assertEquals(step.get("readable"),
                                findReadableKeys(ring, windows.get(step.get("read")), storedKeys));
                    } else if (step.has("release")) {
                        ring.releaseReadWindow(windows.get(step.get("release")));
                    } else {
                        assertTrue(step.has("reset"));
                        ring.reset();
                    }
                });
            }
        });
    }

    private static void runCall(NetGraph net, JsonObject call, JsonObject statesByName) {
        List<State> states = new ArrayList<>();
        for (String name : getField(call, "states", String[].class)) {
            states.add(new State(Arrays.stream(State.FIELD_NAMES)
                    .map(field -> getField(statesByName.getAsJsonObject(name), field, int[].class))
                    .toArray(int[][]::new)));
        }
        switch (call.get("call").getAsString()) {
            case "values":
                net.values(states);
                break;
            case "evaluate":
                net.evaluate(states);
                break;
            case "decide":
                net.decide(states.get(0), Decision.TARGET, getField(call, "options", int[][].class));
                break;
            default:
                assertEquals("reset", call.get("call").getAsString());
                net.reset();
        }
    }

    @TestFactory
    Stream<DynamicTest> resultCache() throws IOException {
        JsonObject file = readVectors("result-cache").getAsJsonObject();
        return createTests(file.get("traces"), trace -> {
            Options options = new Options().cacheEntries(trace.get("cache_entries").getAsInt());
            try (NetGraph net = NetGraph.load(Fixtures.BUNDLE_V2, options)) {
                getObjects(trace.get("calls")).forEach(call -> {
                    long previousHits = net.getCacheStatistics().resultHits();
                    runCall(net, call, file.getAsJsonObject("states"));
                    assertEquals(call.get("hits").getAsLong(), net.getCacheStatistics().resultHits() - previousHits,
                            call::toString);
                });
            }
        });
    }

    @TestFactory
    Stream<DynamicTest> batchBoundaries() throws IOException {
        return createTests(readVectors("batches"), vector -> {
            List<State> states = new ArrayList<>();
            for (int[] run : getField(vector, "states", int[][].class)) {
                int[] nodes = new int[run[1]];
                int[] edges = new int[run[2]];
                states.addAll(Collections.nCopies(run[0], new State(nodes, nodes, edges, edges, edges)));
            }
            JsonArray batchSizes = new JsonArray();
            for (int start = 0, end; start < states.size(); start = end) {
                end = Scorer.findBatchEnd(states, start);
                batchSizes.add(end - start);
            }
            assertEquals(vector.get("batch_sizes"), batchSizes);
        });
    }

    @TestFactory
    Stream<DynamicTest> priors() throws IOException {
        return createTests(readVectors("priors"), vector -> {
            double[] logits = Arrays.stream(getField(vector, "logits", String[].class))
                    .mapToDouble(Double::valueOf).toArray();
            boolean[] noBonus = getField(vector, "no_bonus", boolean[].class);
            double[] actual = !vector.has("temperature") && !vector.has("bonus") ? Decision.priors(logits, noBonus)
                    : Decision.priors(logits, noBonus,
                            vector.has("temperature") ? vector.get("temperature").getAsDouble() : 1.5,
                            vector.has("bonus") ? vector.get("bonus").getAsDouble() : 0.1);
            assertArrayEquals(getField(vector, "priors", double[].class), actual, 1e-12);
        });
    }

    private static State createStarState(int[] leaves, int[] labels) {
        return new State(IntStream.concat(IntStream.of(0), IntStream.of(leaves)).toArray(), new int[1 + leaves.length],
                IntStream.rangeClosed(1, leaves.length).toArray(), new int[leaves.length],
                IntStream.range(0, leaves.length).map(edge -> labels[edge % labels.length]).toArray());
    }

    private static JsonElement toPairs(Map<Integer, Long> statesById) {
        return GSON.toJsonTree(statesById.entrySet().stream()
                .map(entry -> new long[] {entry.getKey(), entry.getValue()}).toArray());
    }

    @TestFactory
    Stream<DynamicTest> coverage() throws IOException {
        return createTests(readVectors("coverage"), vector -> {
            List<State> states = new ArrayList<>();
            getObjects(vector.get("states")).forEach(run -> states.addAll(Collections.nCopies(
                    run.get("count").getAsInt(),
                    createStarState(getField(run, "leaves", int[].class), getField(run, "labels", int[].class)))));
            Coverage coverage;
            try (NetGraph net = NetGraph.load(Fixtures.DATA.resolve(vector.get("bundle").getAsString()))) {
                Fixtures.LOG_MESSAGES.clear();
                if (vector.has("error")) {
                    assertRejected(IllegalArgumentException.class, vector.get("error").getAsString(),
                            () -> net.values(states));
                } else {
                    net.values(states);
                }
                coverage = net.coverage();
            }
            assertEquals(Collections.nCopies(vector.has("warning") ? 1 : 0, getField(vector, "warning", String.class)),
                    Fixtures.LOG_MESSAGES);
            JsonObject actual = new JsonObject();
            actual.addProperty("states", coverage.states());
            actual.addProperty("leaves", coverage.leaves());
            actual.addProperty("labels", coverage.edgeLabels());
            actual.add("missing_leaves", toPairs(coverage.missingLeaves()));
            actual.add("missing_labels", toPairs(coverage.missingEdgeLabels()));
            assertEquals(vector.get("expected"), actual);
        });
    }

    @Test
    void driftIsLoggedOnce() throws IOException {
        State state = createStarState(new int[] {NetGraph.featureId("LifeTotal")}, new int[] {21});
        try (NetGraph net = NetGraph.load(Fixtures.BUNDLE_V2)) {
            Fixtures.LOG_MESSAGES.clear();
            net.values(Collections.nCopies(5000, state));
            net.values(Collections.nCopies(5000, state));
        }
        assertEquals(1, Fixtures.LOG_MESSAGES.size());
        assertTrue(Fixtures.LOG_MESSAGES.get(0).contains("edge label 21 is unknown and occurs in 100% of states"));
    }

    @Test
    void featureIdsMatchTheEncoder() throws IOException {
        JsonObject ids = JsonParser.parseString(Fixtures.readText(Fixtures.DATA.resolve("feature-ids.json")))
                .getAsJsonObject();
        assertTrue(ids.size() > 30);
        ids.entrySet().forEach(id -> assertEquals(id.getValue().getAsInt(), NetGraph.featureId(id.getKey())));
    }
}
