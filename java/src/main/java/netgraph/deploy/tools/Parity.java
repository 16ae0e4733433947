package netgraph.deploy.tools;

import java.util.Arrays;
import java.util.Map;
import java.util.Objects;
import java.util.stream.Stream;
import netgraph.deploy.Decision;
import netgraph.deploy.Scores;
import netgraph.deploy.internal.Limits;
import netgraph.deploy.internal.Outputs;
import netgraph.deploy.internal.ParityMetrics;

/** Compares results with goldens, under the limits of one precision. */
public final class Parity {
    private final ParityMetrics metrics;

    public Parity(String precision) {
        metrics = new ParityMetrics(limits(precision));
    }

    /**
     * The limits by their names in check.json, before those of fp32 grow with the expected scores. An unknown precision
     * throws IllegalArgumentException.
     */
    public static Map<String, Double> limits(String precision) {
        return Limits.getParityLimits(precision);
    }

    public void add(Golden golden, Decision decision) {
        addState(golden, new Outputs(decision.logits(), decision.use(), decision.value(), decision.valueX()));
    }

    /** Also compares the per-node scores, if the golden has them. */
    public void add(Golden golden, Scores scores) {
        double[] logits = scores.optionLogits(golden.graphType, golden.options);
        addState(golden, new Outputs(logits, scores.use(), scores.value(), scores.valueX()));
        addNodeScores("priority", scores.priority(), golden.expected.priority);
        addNodeScores("target", scores.target(), golden.expected.target);
    }

    public boolean passed() {
        return metrics.hasPassed();
    }

    @Override
    public String toString() {
        return metrics.toString();
    }

    private void addState(Golden golden, Outputs actual) {
        Golden.Expected expected = golden.expected;
        if (expected == null) {
            throw new IllegalArgumentException("a line has no `expected`, so it is a state and not a golden");
        }
        metrics.addState(actual, new Outputs(expected.optionLogits, expected.use, expected.value, expected.valueX));
        Stream.of(expected.priority, expected.target).filter(Objects::nonNull)
                .forEach(scores -> metrics.addExpectedScores(unboxNodeScores(scores)));
    }

    private void addNodeScores(String head, float[] actual, Double[] expected) {
        if (expected != null) {
            metrics.addNodeScores(head, actual, unboxNodeScores(expected));
        }
    }

    private static double[] unboxNodeScores(Double[] scores) {
        return Arrays.stream(scores).mapToDouble(score -> score == null ? Double.NEGATIVE_INFINITY : score).toArray();
    }
}
