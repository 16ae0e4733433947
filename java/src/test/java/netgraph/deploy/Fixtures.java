package netgraph.deploy;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import netgraph.deploy.tools.Golden;

/** The files that the Python tests read too. */
final class Fixtures {
    static final boolean IS_THOROUGH = Boolean.getBoolean("netgraph.thorough");
    static final Path DATA = Paths.get("../tests/data");
    static final Path BUNDLE_V1 = DATA.resolve("bundle-v1");
    static final Path BUNDLE_V2 = DATA.resolve("bundle-v2");
    static final Path ODD_STATES = DATA.resolve("odd-states.jsonl.gz");
    static final Path SEARCH_TRACE = Paths.get("../src/netgraph_deploy/benchmarks/data/search.jsonl.gz");
    static final Path PLAYED_TRACE = SEARCH_TRACE.resolveSibling("played.jsonl.gz");
    static final Path ENTITY_GOLDENS = Paths.get("../src/netgraph_deploy/release/data/sample-entity/goldens.jsonl.gz");
    /** For {@code @MethodSource}. */
    static final String BUNDLES = "netgraph.deploy.Fixtures#listBundles";
    static final Path SAMPLE = Paths.get(System.getProperty("netgraph.bundle", "../build/sample"));

    /** The library's log messages, which are not printed. */
    static final List<String> LOG_MESSAGES = new ArrayList<>();

    static {
        NetGraph.LOGGER.setFilter(record -> !LOG_MESSAGES.add(record.getMessage()));
    }

    private Fixtures() {}

    /** The fixture of every format version. */
    static List<Path> listBundles() throws IOException {
        try (Stream<Path> entries = Files.list(DATA)) {
            return entries.filter(path -> path.getFileName().toString().startsWith("bundle-v")).sorted()
                    .collect(Collectors.toList());
        }
    }

    static ModelInfo readInfo(Path bundle) throws IOException {
        return ModelFile.read(bundle.resolve("model.onnx")).info;
    }

    /** Real states from the encoder of the bundle's family: {@code treeTrace}, or the entity sample's goldens. */
    static List<Golden> readTrace(Path bundle, Path treeTrace, int maxCount) throws IOException {
        return Golden.read(readInfo(bundle).family == Family.TREE ? treeTrace : ENTITY_GOLDENS, maxCount);
    }

    static List<Golden> readGoldens(Path file, int maxCount) {
        try {
            return Golden.read(file, maxCount);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static List<Golden> readGoldens(Path file) {
        return readGoldens(file, Integer.MAX_VALUE);
    }

    static List<Golden> readBundleGoldens(Path bundle) {
        return readGoldens(bundle.resolve("goldens.jsonl.gz"));
    }

    static List<State> getStates(List<Golden> goldens) {
        return goldens.stream().map(Golden::state).collect(Collectors.toList());
    }

    static String readText(Path file) throws IOException {
        return new String(Files.readAllBytes(file), UTF_8);
    }
}
