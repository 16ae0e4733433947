package netgraph.deploy.tools;

import java.io.IOException;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Collectors;
import netgraph.deploy.Decision;
import netgraph.deploy.NetGraph;
import netgraph.deploy.Options;
import netgraph.deploy.ParityException;
import netgraph.deploy.Scores;
import netgraph.deploy.internal.BundleFiles;

/** Checks a bundle's goldens in this JVM. Exit status: 0 passed, 1 failed, 2 bad input or set-up. */
public final class Check {
    private static final String USAGE = "usage: java -jar netgraph-deploy.jar BUNDLE [GOLDENS]";

    private Check() {}

    public static void main(String[] arguments) {
        System.exit(run(System.out, arguments));
    }

    /** Runs the command, and returns its exit status. */
    public static int run(PrintStream out, String... arguments) {
        if (arguments.length < 1 || arguments.length > 2
                || Arrays.stream(arguments).anyMatch(argument -> argument.startsWith("-"))) {
            out.println(USAGE);
            return 2;
        }
        try {
            Path bundle = Paths.get(arguments[0]);
            Path goldens = arguments.length > 1 ? Paths.get(arguments[1]) : findGoldens(bundle);
            return checkBundle(bundle, goldens, out) ? 0 : 1;
        } catch (ParityException error) {
            out.println(error.getMessage());
            return 1;
        } catch (ArithmeticException error) {
            out.println("Parity FAILED: " + error.getMessage());
            return 1;
        } catch (IOException | IllegalArgumentException | IllegalStateException | LinkageError error) {
            out.println(error);
            return 2;
        }
    }

    private static Path findGoldens(Path bundle) throws IOException {
        if (!Files.isRegularFile(bundle)) {
            return BundleFiles.resolveFile(bundle, BundleFiles.GOLDENS);
        }
        Path goldens = BundleFiles.resolveFile(bundle.toAbsolutePath().getParent(), BundleFiles.GOLDENS);
        if (!bundle.endsWith(BundleFiles.MODEL) || !Files.exists(goldens)) {
            throw new IOException(bundle + " is a bare model with no goldens; specify its whole bundle, or GOLDENS");
        }
        return goldens;
    }

    /** The modes are those of `netgraph check`. */
    private static boolean checkBundle(Path bundle, Path goldensFile, PrintStream out) throws IOException {
        Map<String, Parity> modes = new LinkedHashMap<>();
        List<Golden> goldens;
        double[] milliseconds;
        String precision;
        try (NetGraph uncached = NetGraph.load(bundle, new Options().cacheEntries(0))) {
            goldens = Golden.read(goldensFile, Integer.MAX_VALUE);
            milliseconds = new double[goldens.size()];
            precision = uncached.precision();
            modes.put("single", checkUnbatched(uncached, goldens, milliseconds));
            modes.put("batched", checkBatched(uncached, goldens));
        }
        try (NetGraph cached = NetGraph.load(bundle)) {
            modes.put("filling cache", checkFillingCache(cached, goldens));
            List<Golden> reversed = new ArrayList<>(goldens);
            Collections.reverse(reversed);
            modes.put("warm cache", checkBatched(cached, reversed));
        }
        boolean passed = modes.values().stream().allMatch(Parity::passed);
        out.printf(Locale.ROOT, "Parity %s: %s limits, %d goldens, on %s%n",
                passed ? "passed" : "FAILED", precision, goldens.size(), Bench.getRuntimeDescription());
        modes.forEach((mode, parity) -> out.printf("  %-14s %s%n", mode, parity));
        Arrays.sort(milliseconds);
        out.printf(Locale.ROOT, "decide with the cache off: median %.2f ms per call%n",
                milliseconds[goldens.size() / 2]);
        return passed;
    }

    private static Parity checkUnbatched(NetGraph net, List<Golden> goldens, double[] milliseconds) {
        Parity parity = new Parity(net.precision());
        for (int i = 0; i < goldens.size(); i++) {
            Golden golden = goldens.get(i);
            long startTime = System.nanoTime();
            Decision decision = net.decide(golden.state(), golden.graphType, golden.options);
            milliseconds[i] = (System.nanoTime() - startTime) / 1e6;
            parity.add(golden, decision);
        }
        return parity;
    }

    private static Parity checkBatched(NetGraph net, List<Golden> goldens) {
        Parity parity = new Parity(net.precision());
        List<Scores> scores = net.evaluate(goldens.stream().map(Golden::state).collect(Collectors.toList()));
        for (int i = 0; i < goldens.size(); i++) {
            parity.add(goldens.get(i), scores.get(i));
        }
        return parity;
    }

    /** Every other state first has only its options cached, which must not pass for a complete result. */
    private static Parity checkFillingCache(NetGraph net, List<Golden> goldens) {
        for (int i = 0; i < goldens.size(); i += 2) {
            net.decide(goldens.get(i).state(), goldens.get(i).graphType, goldens.get(i).options);
        }
        Parity parity = new Parity(net.precision());
        goldens.forEach(golden -> parity.add(golden, net.evaluate(golden.state())));
        return parity;
    }
}
