package netgraph.deploy;

import java.nio.file.Paths;
import java.util.List;
import netgraph.deploy.tools.Golden;

/**
 * A benchmark: BUNDLE TRACE [ASYNC_WORKERS]. Prints one line per round: the states per second of 16 game threads that
 * call evaluate, that wait for evaluateAsync, and that call decide and value as a search does.
 */
public final class AsyncScaling {
    private static final int GAME_THREADS = 16;

    private AsyncScaling() {}

    public static void main(String[] arguments) throws Exception {
        List<Golden> trace = Fixtures.readGoldens(Paths.get(arguments[1]));
        Options options = arguments.length > 2
                ? new Options().asyncWorkers(Integer.parseInt(arguments[2])) : new Options();
        try (NetGraph net = NetGraph.load(Paths.get(arguments[0]), options)) {
            for (int round = -Throughput.WARM_UP_ROUNDS; round < Throughput.ROUNDS; round++) {
                double blocking = Throughput.measureCallsPerSecond(
                        net, trace, GAME_THREADS, golden -> net.evaluate(golden.state()));
                double batched = Throughput.measureCallsPerSecond(
                        net, trace, GAME_THREADS, golden -> net.evaluateAsync(golden.state()).join());
                double search = Throughput.measureCallsPerSecond(
                        net, trace, GAME_THREADS, golden -> golden.search(net));
                if (round >= 0) {
                    System.out.println(blocking + " " + batched + " " + search);
                }
            }
        }
    }
}
