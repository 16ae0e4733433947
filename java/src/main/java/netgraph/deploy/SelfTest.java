package netgraph.deploy;

import java.io.IOException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Function;
import java.util.stream.Collectors;
import netgraph.deploy.internal.JsonLines;
import netgraph.deploy.internal.JsonRecord;
import netgraph.deploy.internal.Limits;
import netgraph.deploy.internal.Outputs;
import netgraph.deploy.internal.ParityMetrics;

/** The few goldens that run at every load: the model's own, or the first of a version 1 bundle's file. */
final class SelfTest {
    private static final int GOLDEN_COUNT = 3;
    private static final int CACHE_ENTRIES = 1024;

    private final List<Case> cases;

    private SelfTest(List<Case> cases) {
        this.cases = cases;
    }

    /** Empty for format version 1. */
    static SelfTest parseEmbedded(ModelFile model) throws IOException {
        if (model.info.selfTest == null) {
            return new SelfTest(Collections.emptyList());
        }
        try {
            return new SelfTest(Arrays.stream(model.info.selfTest.split("\n"))
                    .map(line -> parseLine(model.info.family, line)).collect(Collectors.toList()));
        } catch (IllegalArgumentException error) {
            throw new IOException(
                    model.name + ": invalid self_test (" + error.getMessage() + "); export it again", error);
        }
    }

    static SelfTest readFirstGoldens(Path file) throws IOException {
        return new SelfTest(JsonLines.read(file, GOLDEN_COUNT, SelfTest::parseRecord));
    }

    /** Runs the first state alone, then all in a batch that finds it cached. Limits on means need more states. */
    void run(String modelName, Session session) throws IOException {
        if (cases.isEmpty()) {
            return;
        }
        Map<String, Double> limits = Limits.getParityLimits(session.info.precision);
        limits.keySet().removeIf(key -> key.endsWith("_mean"));
        if (cases.stream().allMatch(testCase -> testCase.options.length < 2)) { // possible before format version 3
            limits.keySet().removeAll(ParityMetrics.DECISION_MEASURES);
        }
        ParityMetrics metrics = new ParityMetrics(limits);
        String failure = "Parity FAILED: " + modelName + " was not loaded, because it fails its self-test on "
                + NativeRuntime.getDescription() + ": ";
        try (Scorer scorer = new Scorer(session, CACHE_ENTRIES)) {
            Case first = cases.get(0);
            List<int[][]> options = Collections.singletonList(first.options);
            first.compare(scorer.score(Collections.singletonList(first.state), options).get(0).scores, metrics);
            List<StateResult> results =
                    scorer.score(cases.stream().map(testCase -> testCase.state).collect(Collectors.toList()), null);
            for (int i = 0; i < cases.size(); i++) {
                cases.get(i).compare(results.get(i).scores, metrics);
            }
        } catch (ArithmeticException | IllegalArgumentException error) {
            throw new ParityException(failure + error.getMessage());
        }
        if (!metrics.hasPassed()) {
            throw new ParityException(failure + metrics);
        }
    }

    /** {@code name=numbers} fields separated by semicolons. Commas separate numbers, and {@code |} options. */
    private static Case parseLine(Family family, String line) {
        Map<String, String> fields = new HashMap<>();
        for (String field : line.split(";")) {
            int separator = field.indexOf('=');
            fields.put(field.substring(0, Math.max(separator, 0)), field.substring(separator + 1));
        }
        Function<String, String> getField = name -> fields.computeIfAbsent(name, absent -> {
            throw Errors.createArgumentError("a line has no %s", absent);
        });
        return new Case(
                family,
                getField.andThen(ModelInfo::parseInts),
                Integer.parseInt(getField.apply("graph_type")),
                Arrays.stream(getField.apply("options").split("\\|", -1))
                        .map(ModelInfo::parseInts).toArray(int[][]::new),
                new Outputs(parseDoubles(getField.apply("option_logits")), parseDoubles(getField.apply("use")),
                        Double.valueOf(getField.apply("value")), Double.valueOf(getField.apply("value_x"))));
    }

    private static double[] parseDoubles(String text) {
        return Arrays.stream(text.split(",")).mapToDouble(Double::parseDouble).toArray();
    }

    private static Case parseRecord(JsonRecord record) {
        JsonRecord state = record.has("state") ? record.getRecord("state") : record;
        JsonRecord expected = record.getRecord("expected");
        if (expected == null) {
            throw new IllegalArgumentException("there is no `expected`, so it is a state and not a golden");
        }
        return new Case(Family.TREE, state::getInts, record.getInt("graph_type", -1), record.getIntArrays("options"),
                new Outputs(expected.getDoubles("option_logits"), expected.getDoubles("use"),
                        expected.getDouble("value"), expected.getDouble("value_x")));
    }

    private static final class Case {
        final State state;
        final int graphType;
        final int[][] options;
        final Outputs expected;

        Case(Family family, Function<String, int[]> getArray, int graphType, int[][] options, Outputs expected) {
            state = new State(Arrays.stream(State.FIELD_NAMES).map(getArray).toArray(int[][]::new));
            state.validate(family);
            Decision.validateOptions(graphType, options, state.getNodeCount());
            this.graphType = graphType;
            this.options = options;
            this.expected = expected;
        }

        void compare(Scores scores, ParityMetrics metrics) {
            double[] logits = scores.optionLogits(graphType, options);
            metrics.addState(new Outputs(logits, scores.use(), scores.value(), scores.valueX()), expected);
        }
    }
}
