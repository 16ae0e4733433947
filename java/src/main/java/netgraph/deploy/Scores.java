package netgraph.deploy;

/** The network's outputs for one state. The caller owns the arrays. */
public final class Scores {
    private final float[] priority;
    private final float[] target;
    private final float[] use;
    private final float value;
    private final float valueX;

    Scores(float[] priority, float[] target, float[] use, float value, float valueX) {
        this.priority = priority;
        this.target = target;
        this.use = use;
        this.value = value;
        this.valueX = valueX;
    }

    /** One score per node, in input order; negative infinity at leaves. */
    public float[] priority() {
        return priority;
    }

    /** One score per node, in input order; negative infinity at leaves. */
    public float[] target() {
        return target;
    }

    /** The logits of no and yes. */
    public float[] use() {
        return use;
    }

    /** The acting player's expected result, from -1 to 1. */
    public float value() {
        return value;
    }

    /** The value before tanh. */
    public float valueX() {
        return valueX;
    }

    public double winProbability() {
        return (1 + Math.tanh(valueX)) / 2;
    }

    /** Each option's logit: the log-sum-exp of its nodes' scores. */
    public double[] optionLogits(int graphType, int[][] options) {
        Decision.validateOptions(graphType, options, priority.length);
        if (graphType == Decision.USE) {
            return new double[] {use[0], use[1]};
        }
        float[] head = graphType == Decision.TARGET ? target : priority;
        double[] logits = new double[options.length];
        for (int option = 0; option < options.length; option++) {
            double max = Double.NEGATIVE_INFINITY;
            for (int node : options[option]) {
                if (head[node] == Float.NEGATIVE_INFINITY) {
                    throw Errors.createArgumentError(
                            "options[%d] contains node index %d, which is a leaf", option, node);
                }
                max = Math.max(max, head[node]);
            }
            double sum = 0;
            for (int node : options[option]) {
                sum += Math.exp(head[node] - max);
            }
            logits[option] = max + Math.log(sum);
        }
        return logits;
    }
}
