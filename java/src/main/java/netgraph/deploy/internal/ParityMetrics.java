package netgraph.deploy.internal;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.TreeSet;
import java.util.stream.Collectors;

/** Differences between actual and expected outputs, and their comparison with limits. Nothing here runs a model. */
public final class ParityMetrics {
    /** These need a state with two or more options. */
    public static final List<String> DECISION_MEASURES =
            Arrays.asList("option_points_mean", "option_points_max", "top_option_changes");

    /** Absolute differences, whose limits grow with the scores. */
    private static final List<String> SCORE_MEASURES =
            Arrays.asList("option_logits", "use", "value", "value_x", "node_scores");
    private static final double SCORE_FACTOR = Limits.getDouble("parity_score_factor");
    private static final double FP32_LOGIT_LIMIT = Limits.getParityLimits("fp32").get("option_logits");

    private final Map<String, Double> baseLimits;
    private final Map<String, Double> errors = new HashMap<>();
    private final Map<String, Integer> pointCounts = new HashMap<>();
    /** Which of them are ties depends on the final {@link #maxAbsScore}. */
    private final List<Double> topChangeMargins = new ArrayList<>();
    private double maxAbsScore;

    /** {@code baseLimits} are the limits for scores of 0. */
    public ParityMetrics(Map<String, Double> baseLimits) {
        this.baseLimits = baseLimits;
    }

    public void addState(Outputs actual, Outputs expected) {
        double[] logits = actual.optionLogits;
        double[] reference = expected.optionLogits;
        addExpectedScores(reference);
        addExpectedScores(expected.use);
        addExpectedScores(expected.value, expected.valueX);
        updateMax("option_logits", computeMaxAbsError("option_logits", logits, reference));
        updateMax("use", computeMaxAbsError("use", actual.use, expected.use));
        updateMax("value", Math.abs(actual.value - expected.value));
        updateMax("value_x", Math.abs(actual.valueX - expected.valueX));
        addPoints("win_points", 50 * Math.abs(Math.tanh(actual.valueX) - Math.tanh(expected.valueX)));
        if (reference.length < 2) {
            return; // a single option has probability 1 in any model, which would only dilute the mean
        }
        addPoints("option_points", 100 * computeMaxAbsError("option_logits", softmax(logits), softmax(reference)));
        if (argmax(logits) != argmax(reference)) {
            double[] sorted = Arrays.stream(reference).sorted().toArray();
            topChangeMargins.add(sorted[sorted.length - 1] - sorted[sorted.length - 2]);
        }
    }

    /** {@code head} is priority or target. */
    public void addNodeScores(String head, float[] actual, double[] expected) {
        double[] widened = new double[actual.length];
        Arrays.setAll(widened, node -> actual[node]);
        addExpectedScores(expected);
        updateMax("node_scores", computeMaxAbsError(head, widened, expected));
    }

    /** The largest absolute finite expected score scales the limits, whether or not it is compared. */
    public void addExpectedScores(double... scores) {
        maxAbsScore = Arrays.stream(scores).filter(Double::isFinite).map(Math::abs).reduce(maxAbsScore, Math::max);
    }

    /** A non-finite measure fails even without a limit, and so does a limit that was not measured. */
    public boolean hasPassed() {
        Map<String, Double> measures = getMeasures();
        return measures.values().stream().allMatch(Double::isFinite) && getLimits().entrySet().stream()
                .allMatch(limit -> measures.getOrDefault(limit.getKey(), Double.NaN) <= limit.getValue());
    }

    @Override
    public String toString() {
        Map<String, Double> measures = getMeasures();
        Map<String, Double> limits = getLimits();
        TreeSet<String> names = new TreeSet<>(limits.keySet());
        measures.keySet().stream().filter(name -> !Double.isFinite(measures.get(name))).forEach(names::add);
        return names.stream().map(name -> name + " " + formatMeasure(measures.get(name), limits.get(name)))
                .collect(Collectors.joining(", "));
    }

    private static String formatMeasure(Double measure, Double limit) {
        if (measure == null) {
            return "not measured";
        }
        return !Double.isFinite(measure) ? "not finite"
                : String.format(Locale.ROOT, "%.3g (limit %.3g)", measure, limit);
    }

    private Map<String, Double> getLimits() {
        Map<String, Double> limits = new TreeMap<>(baseLimits);
        limits.replaceAll((name, limit) -> SCORE_MEASURES.contains(name) ? scaleLimit(limit) : limit);
        if (!errors.containsKey("node_scores")) {
            limits.remove("node_scores"); // they are optional in a golden, and decide returns none
        }
        return limits;
    }

    private Map<String, Double> getMeasures() {
        Map<String, Double> measures = new HashMap<>(errors);
        if (pointCounts.containsKey("option_points")) {
            double tieMargin = 2 * scaleLimit(FP32_LOGIT_LIMIT);
            measures.put("top_option_changes",
                    (double) topChangeMargins.stream().filter(margin -> margin > tieMargin).count());
        }
        return measures;
    }

    private double scaleLimit(double baseLimit) {
        return baseLimit + SCORE_FACTOR * maxAbsScore;
    }

    private void updateMax(String name, double error) {
        errors.merge(name, error, Math::max);
    }

    private void addPoints(String name, double error) {
        int count = pointCounts.merge(name, 1, Integer::sum);
        updateMax(name + "_max", error);
        errors.merge(name + "_mean", error, (mean, latest) -> mean + (latest - mean) / count);
    }

    private static double computeMaxAbsError(String key, double[] actual, double[] expected) {
        if (actual.length != expected.length) {
            throw new IllegalArgumentException(
                    "expected." + key + " has " + expected.length + " entries, not " + actual.length);
        }
        double maxError = 0;
        for (int i = 0; i < actual.length; i++) {
            if (actual[i] != expected[i]) { // leaves are -inf on both sides
                maxError = Math.max(maxError, Math.abs(actual[i] - expected[i]));
            }
        }
        return maxError;
    }

    private static int argmax(double[] logits) {
        int top = 0;
        for (int i = 1; i < logits.length; i++) {
            top = logits[i] > logits[top] ? i : top;
        }
        return top;
    }

    private static double[] softmax(double[] logits) {
        double max = logits[argmax(logits)];
        double sum = Arrays.stream(logits).map(logit -> Math.exp(logit - max)).sum();
        return Arrays.stream(logits).map(logit -> Math.exp(logit - max) / sum).toArray();
    }
}
