package netgraph.deploy;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.List;
import netgraph.deploy.tools.Golden;
import netgraph.deploy.tools.Parity;

/** For tests/java: BUNDLE COUNT [CACHE_ENTRIES]. Loads that many instances at once, and prints each one's parity. */
public final class LoadInstances {
    private static final int APPLICATION_BYTES = 16 << 20;

    private LoadInstances() {}

    public static void main(String[] arguments) throws IOException {
        Path bundle = Paths.get(arguments[0]);
        Options options = arguments.length > 2
                ? new Options().cacheEntries(Integer.parseInt(arguments[2])) : new Options();
        List<NetGraph> instances = new ArrayList<>();
        while (instances.size() < Integer.parseInt(arguments[1])) {
            instances.add(NetGraph.load(bundle, options));
        }
        ByteBuffer.allocateDirect(APPLICATION_BYTES); // the caches must leave direct memory for the application
        for (NetGraph net : instances) {
            Parity parity = new Parity(net.precision());
            for (Golden golden : Fixtures.readGoldens(bundle.resolve("goldens.jsonl.gz"), 10)) {
                parity.add(golden, net.evaluate(golden.state()));
            }
            System.out.println(parity.passed());
        }
    }
}
