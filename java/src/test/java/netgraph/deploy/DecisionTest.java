package netgraph.deploy;

import static netgraph.deploy.SharedAssertions.assertRejected;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;

import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class DecisionTest {
    private static final Class<IllegalArgumentException> INVALID = IllegalArgumentException.class;
    private static final Scores SCORES = new Scores(new float[] {1, 2}, new float[] {3, 4}, new float[2], 0, 0);
    private static final int[][] OPTIONS = {{0}, {1}};
    /** At temperature 2, the odds are 3 to 1. */
    private static final Decision DECISION = new Decision(new double[] {2 * Math.log(3), 0}, SCORES);

    @ParameterizedTest
    @CsvSource({"0, 1", "1, 1", "3, 3", "4, 1"})
    void graphTypeSelectsTheHead(int graphType, double firstLogit) {
        assertArrayEquals(new double[] {firstLogit, firstLogit + 1}, SCORES.optionLogits(graphType, OPTIONS));
    }

    @ParameterizedTest
    @ValueSource(ints = {-1, 2, 6})
    void graphTypeWithNoHeadIsRejected(int graphType) {
        assertRejected(INVALID, "graph_type is " + graphType, () -> SCORES.optionLogits(graphType, OPTIONS));
    }

    @Test
    void priorsUseTheTemperatureAndTheBonus() {
        assertArrayEquals(new double[] {0.75, 0.75}, DECISION.priors(new boolean[] {true, false}, 2, 0.5), 1e-12);
        assertArrayEquals(new double[] {0.75, 0.25}, DECISION.priors(null, 2, 0), 1e-12);
        assertArrayEquals(new double[] {1, 0}, DECISION.priors(null, Double.MIN_VALUE, 0));
    }

    @ParameterizedTest
    @CsvSource({
        "0, 0, temperature is 0.0", "NaN, 0, temperature is NaN", "Infinity, 0, temperature is Infinity",
        "1, -0.1, bonus is -0.1", "1, NaN, bonus is NaN", "1, Infinity, bonus is Infinity",
        "1, 0.1, noBonus must contain one boolean for each of the 2 options",
    })
    void invalidPriorSettingsAreRejected(double temperature, double bonus, String expectedText) {
        assertRejected(INVALID, expectedText, () -> DECISION.priors(null, temperature, bonus));
    }
}
