package netgraph.deploy.internal;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class ParityMetricsTest {
    private static Outputs createOutputs(double... logits) {
        return new Outputs(logits, new float[2], 0, 0);
    }

    private static ParityMetrics compareState(String precision, Outputs actual, Outputs expected) {
        ParityMetrics metrics = new ParityMetrics(Limits.getParityLimits(precision));
        metrics.addState(actual, expected);
        return metrics;
    }

    /** The limit is 1e-4 + 2e-5 M, and a later state may provide M. */
    @ParameterizedTest
    @CsvSource({"1, 1.19e-4, true", "1, 1.21e-4, false", "-20, 4.99e-4, true", "-20, 5.01e-4, false"})
    void fp32LimitGrowsWithTheLargestFiniteExpectedScore(double score, double error, boolean expectedToPass) {
        ParityMetrics metrics = compareState("fp32", createOutputs(error, 1), createOutputs(0, 1));
        metrics.addExpectedScores(score, Double.NEGATIVE_INFINITY);
        assertEquals(expectedToPass, metrics.hasPassed(), metrics::toString);
    }

    /** M is 20, so the limit is 5e-4. */
    @ParameterizedTest
    @CsvSource({"0.99e-3, 0.00", "1.01e-3, 1.00"})
    void tieMarginIsTwiceTheLimit(double margin, String expectedChanges) {
        String report = compareState("fp32", createOutputs(19, 20), createOutputs(20, 20 - margin)).toString();
        assertTrue(report.contains("top_option_changes " + expectedChanges), report);
    }

    @ParameterizedTest
    @CsvSource({"fp32, top_option_changes", "int8, option_points_max"})
    void limitThatWasNotMeasuredFails(String precision, String measure) {
        ParityMetrics metrics = compareState(precision, createOutputs(1), createOutputs(1));
        assertFalse(metrics.hasPassed());
        assertTrue(metrics.toString().contains(measure + " not measured"), metrics::toString);
    }

    @Test
    void nonFiniteMeasureFailsWithoutALimit() {
        ParityMetrics metrics = compareState("int8", createOutputs(0, 1), createOutputs(0, 1));
        assertTrue(metrics.hasPassed());
        metrics.addNodeScores("target", new float[] {Float.NEGATIVE_INFINITY}, new double[] {1});
        assertFalse(metrics.hasPassed());
        assertTrue(metrics.toString().contains("node_scores not finite"), metrics::toString);
    }
}
