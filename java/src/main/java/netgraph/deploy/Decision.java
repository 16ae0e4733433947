package netgraph.deploy;

import java.util.Arrays;
import netgraph.deploy.internal.Limits;

/** The network's result for one decision. */
public final class Decision {
    /** The decision types that have a head: ordinals of MageZero's ActionType. NUMBER and CHOICE read priority. */
    public static final int PRIORITY = 0, NUMBER = 1, TARGET = 3, CHOICE = 4, USE = 5;

    private static final int MAX_OPTIONS = Limits.getInt("max_options");
    private static final double PRIOR_TEMPERATURE = 1.5;
    private static final double PRIOR_BONUS = 0.1;

    private final double[] logits;
    private final Scores scores;

    Decision(double[] logits, Scores scores) {
        this.logits = logits;
        this.scores = scores;
    }

    /** One logit per option. */
    public double[] logits() {
        return logits;
    }

    /** The index of the option with the largest logit. */
    public int best() {
        int best = 0;
        for (int option = 1; option < logits.length; option++) {
            if (logits[option] > logits[best]) {
                best = option;
            }
        }
        return best;
    }

    public float[] use() {
        return scores.use();
    }

    public float value() {
        return scores.value();
    }

    public float valueX() {
        return scores.valueX();
    }

    public double winProbability() {
        return scores.winProbability();
    }

    /** The search's priors, at temperature 1.5 and with a bonus of 0.1. */
    public double[] priors(boolean[] noBonus) {
        return priors(logits, noBonus);
    }

    public double[] priors(boolean[] noBonus, double temperature, double bonus) {
        return priors(logits, noBonus, temperature, bonus);
    }

    public static double[] priors(double[] logits, boolean[] noBonus) {
        return priors(logits, noBonus, PRIOR_TEMPERATURE, PRIOR_BONUS);
    }

    /**
     * softmax(logits / temperature), plus {@code bonus} wherever {@code noBonus} is false; uniform if a logit is not
     * finite. {@code noBonus} is true for a priority Pass and for mana abilities, and may be null if the bonus is 0.
     */
    public static double[] priors(double[] logits, boolean[] noBonus, double temperature, double bonus) {
        if (!Double.isFinite(temperature) || temperature <= 0) {
            throw Errors.createArgumentError(
                    "temperature is %s; it must be a finite number greater than 0", temperature);
        }
        if (!Double.isFinite(bonus) || bonus < 0) {
            throw Errors.createArgumentError("bonus is %s; it must be a finite number of at least 0", bonus);
        }
        if (noBonus == null ? bonus > 0 : noBonus.length != logits.length) {
            throw Errors.createArgumentError(
                    "noBonus must contain one boolean for each of the %d options", logits.length);
        }
        double[] priors = new double[logits.length];
        double max = Double.NEGATIVE_INFINITY;
        for (double logit : logits) {
            if (!Double.isFinite(logit)) {
                Arrays.fill(priors, 1.0 / logits.length);
                return priors;
            }
            max = Math.max(max, logit);
        }
        double sum = 0;
        for (int option = 0; option < logits.length; option++) {
            priors[option] = Math.exp((logits[option] - max) / temperature);
            sum += priors[option];
        }
        for (int option = 0; option < logits.length; option++) {
            priors[option] = priors[option] / sum + (noBonus == null || noBonus[option] ? 0 : bonus);
        }
        return priors;
    }

    static void validateOptions(int graphType, int[][] options, int nodeCount) {
        if (graphType != PRIORITY && graphType != NUMBER && graphType != TARGET && graphType != CHOICE
                && graphType != USE) {
            throw Errors.createArgumentError("graph_type is %d; "
                    + "only 0 (priority), 1 (number), 3 (target), 4 (choice) and 5 (use) have a head", graphType);
        }
        if (options == null || options.length == 0 || Arrays.asList(options).contains(null)) {
            throw Errors.createArgumentError("options must contain one array of node indices per option");
        }
        if (options.length > MAX_OPTIONS) {
            throw Errors.createArgumentError("options has %,d entries; the limit is %,d", options.length, MAX_OPTIONS);
        }
        if (graphType == USE) {
            if (options.length != 2 || options[0].length + options[1].length > 0) {
                throw Errors.createArgumentError(
                        "graph_type 5 has two options, no and yes, which contain no nodes: {{}, {}}");
            }
            return;
        }
        for (int option = 0; option < options.length; option++) {
            if (options[option].length == 0) {
                throw Errors.createArgumentError("options[%d] contains no nodes", option);
            }
            for (int node : options[option]) {
                if (node < 0 || node >= nodeCount) {
                    throw Errors.createArgumentError(
                            "options[%d] contains node index %d, outside [0, %d)", option, node, nodeCount);
                }
            }
        }
    }
}
