package netgraph.deploy;

import java.io.IOException;
import java.nio.file.Path;
import java.nio.file.Paths;

/** For tests/java: BUNDLE. A shutdown hook prints the state counts of an open instance and of a closed one. */
public final class ReportAtExit {
    private ReportAtExit() {}

    public static void main(String[] arguments) throws IOException {
        Path bundle = Paths.get(arguments[0]);
        State state = Fixtures.readBundleGoldens(bundle).get(0).state();
        NetGraph[] instances = {NetGraph.load(bundle), NetGraph.load(bundle)};
        for (NetGraph net : instances) {
            net.value(state);
        }
        instances[1].close();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            while (ShutdownGuard.tryEnter()) { // waits for the library's own hook
                ShutdownGuard.leave();
                Thread.yield();
            }
            for (NetGraph net : instances) {
                System.out.println(net.getCacheStatistics().states() + " " + net.coverage().states());
            }
        }));
    }
}
