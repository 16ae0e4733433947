package netgraph.deploy.tools;

import java.io.IOException;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import netgraph.deploy.NetGraph;
import netgraph.deploy.State;
import netgraph.deploy.internal.JsonLines;
import netgraph.deploy.internal.JsonRecord;

/** A line of a goldens file or a trace. A field that the line lacks is null, or -1 for {@link #graphType}. */
public final class Golden {
    /** The encoder's arrays. */
    public static class Encoded {
        public int[] indices;
        public int[] values;
        public int[] edgeChild;
        public int[] edgeParent;
        public int[] edgeLabel;
    }

    /** The reference's outputs. Per-node scores are optional, and null at leaves. */
    public static final class Expected {
        public double[] optionLogits;
        public double[] use;
        public Double value;
        public Double valueX;
        public Double[] priority;
        public Double[] target;
    }

    public Encoded arrays;
    public int graphType = -1;
    public int[][] options;
    public Boolean searcherDecides;
    public Expected expected;

    public State state() {
        return new State(arrays.indices, arrays.values, arrays.edgeChild, arrays.edgeParent, arrays.edgeLabel);
    }

    /** The call that a search makes: decide at its own decisions, and value elsewhere or without options. */
    public float search(NetGraph net) {
        boolean decides = options != null && options.length > 0 && !Boolean.FALSE.equals(searcherDecides);
        return decides ? net.decide(state(), graphType, options).value() : net.value(state());
    }

    /** Reads JSON lines, gzipped if the name ends in .gz. A line without {@code state} is itself the state. */
    public static List<Golden> read(Path file, int limit) throws IOException {
        return JsonLines.read(file, limit, Golden::parseRecord);
    }

    private static Golden parseRecord(JsonRecord record) {
        Golden golden = new Golden();
        golden.arrays = parseArrays(record.has("state") ? record.getRecord("state") : record);
        golden.graphType = record.getInt("graph_type", -1);
        golden.options = record.getIntArrays("options");
        golden.searcherDecides = record.getBoolean("searcher_decides");
        golden.expected = record.has("expected") ? parseExpected(record.getRecord("expected")) : null;
        return golden;
    }

    private static Encoded parseArrays(JsonRecord record) {
        Encoded arrays = new Encoded();
        arrays.indices = record.getInts("indices");
        arrays.values = record.getInts("values");
        arrays.edgeChild = record.getInts("edge_child");
        arrays.edgeParent = record.getInts("edge_parent");
        arrays.edgeLabel = record.getInts("edge_label");
        return arrays;
    }

    private static Expected parseExpected(JsonRecord record) {
        Expected expected = new Expected();
        expected.optionLogits = record.getDoubles("option_logits");
        expected.use = record.getDoubles("use");
        expected.value = record.getDouble("value");
        expected.valueX = record.getDouble("value_x");
        expected.priority = boxNodeScores(record.getDoubles("priority"));
        expected.target = boxNodeScores(record.getDoubles("target"));
        return expected;
    }

    private static Double[] boxNodeScores(double[] scores) {
        return scores == null ? null
                : Arrays.stream(scores).mapToObj(score -> score > Double.NEGATIVE_INFINITY ? score : null)
                        .toArray(Double[]::new);
    }
}
