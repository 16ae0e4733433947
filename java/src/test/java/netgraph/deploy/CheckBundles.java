package netgraph.deploy;

import com.google.gson.Gson;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.PrintStream;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import netgraph.deploy.tools.Check;
import netgraph.deploy.tools.Golden;
import netgraph.deploy.tools.Parity;

/** For tests/java: checks each BUNDLE argument in one JVM, and prints one line of JSON per bundle. */
public final class CheckBundles {
    private CheckBundles() {}

    public static void main(String[] arguments) throws IOException {
        for (String argument : arguments) {
            Path bundle = Paths.get(argument);
            Map<String, Object> result = new HashMap<>();
            ByteArrayOutputStream report = new ByteArrayOutputStream();
            result.put("status", Check.run(new PrintStream(report), argument));
            result.put("report", report.toString());
            try (NetGraph net = NetGraph.load(bundle, new Options().cacheEntries(100))) {
                List<State> realStates = Fixtures.getStates(Fixtures.readTrace(bundle, Fixtures.SEARCH_TRACE, 10));
                Fixtures.LOG_MESSAGES.clear();
                net.values(realStates);
                result.put("own_encoder_log", new ArrayList<>(Fixtures.LOG_MESSAGES));
                result.put("missing_leaves", net.coverage().missingLeaves().keySet());
                Parity parity = new Parity(net.precision());
                for (Golden golden : Fixtures.readBundleGoldens(bundle)) {
                    parity.add(golden, net.evaluate(golden.state()));
                }
                result.put("passed_evicting_cache", parity.passed());
                result.put("root_errors", collectRootErrors(net));
                result.put("zone_error", findZoneError(net));
            }
            result.put("other_encoder_log", collectOtherEncoderLog(bundle));
            System.out.println(new Gson().toJson(result));
        }
    }

    private static List<String> collectOtherEncoderLog(Path bundle) throws IOException {
        boolean isTree = Fixtures.readInfo(bundle).family == Family.TREE;
        List<Golden> goldens = Fixtures.readGoldens(isTree ? Fixtures.ENTITY_GOLDENS : Fixtures.SEARCH_TRACE, 10);
        try (NetGraph net = NetGraph.load(bundle, new Options().cacheEntries(0))) {
            Fixtures.LOG_MESSAGES.clear();
            goldens.forEach(golden -> net.value(golden.state()));
        }
        return new ArrayList<>(Fixtures.LOG_MESSAGES);
    }

    /** The error for a state with more ZONE nodes than the limit on typed nodes, or null. */
    private static String findZoneError(NetGraph net) {
        int[] indices = new int[State.MAX_TYPED_NODES + 2];
        Arrays.fill(indices, 2, indices.length, NetGraph.featureId("ZONE"));
        indices[1] = NetGraph.featureId("LifeTotal");
        try {
            net.value(indices, new int[indices.length], new int[0], new int[0], new int[0]);
            return null;
        } catch (IllegalArgumentException error) {
            return error.getMessage();
        }
    }

    /** The errors for a state with no ROOT, and for one with two. */
    private static List<String> collectRootErrors(NetGraph net) {
        List<String> errors = new ArrayList<>();
        for (int[] indices : new int[][] {{NetGraph.featureId("CARD")}, {0, 0}}) {
            try {
                net.value(indices, new int[indices.length], new int[0], new int[0], new int[0]);
            } catch (IllegalArgumentException error) {
                errors.add(error.getMessage());
            }
        }
        return errors;
    }
}
