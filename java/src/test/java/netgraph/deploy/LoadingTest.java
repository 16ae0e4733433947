package netgraph.deploy;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;
import static netgraph.deploy.Fixtures.BUNDLE_V1;
import static netgraph.deploy.Fixtures.BUNDLE_V2;
import static netgraph.deploy.SharedAssertions.TOLERANCE;
import static netgraph.deploy.SharedAssertions.assertRejected;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNotEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.ByteArrayInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.OutputStream;
import java.net.URL;
import java.net.URLClassLoader;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardCopyOption;
import java.nio.file.StandardOpenOption;
import java.security.MessageDigest;
import java.util.Arrays;
import java.util.zip.GZIPOutputStream;
import netgraph.deploy.tools.Golden;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.MethodSource;
import org.junit.jupiter.params.provider.ValueSource;

class LoadingTest {
    private static final String[] BUNDLE_FILES =
            {"model.onnx", "goldens.jsonl.gz", "check.json", "SHA256SUMS", "README.md"};

    @TempDir Path directory;

    private static void copyBundle(Path source, Path target) throws IOException {
        Files.createDirectories(target);
        for (String name : BUNDLE_FILES) {
            Files.copy(source.resolve(name), target.resolve(name), StandardCopyOption.REPLACE_EXISTING);
        }
    }

    private static byte[] readModel(Path bundle) throws IOException {
        return Files.readAllBytes(bundle.resolve("model.onnx"));
    }

    private static byte[] updateChecksum(byte[] model) {
        MessageDigest digest = Checksums.createDigest();
        digest.update(model, 0, model.length - 64);
        System.arraycopy(Checksums.formatDigest(digest).getBytes(UTF_8), 0, model, model.length - 64, 64);
        return model;
    }

    /** The version 2 model with the first 64 bytes of each weight matrix zeroed. */
    private static byte[] zeroWeights() throws IOException {
        byte[] model = readModel(BUNDLE_V2);
        for (ByteBuffer tensor : Protobuf.getFields(Protobuf.getFields(ByteBuffer.wrap(model), 7).get(0), 5)) {
            if (Protobuf.getString(tensor, 8).endsWith("/weight")) {
                ByteBuffer rawData = Protobuf.getFields(tensor, 9).get(0);
                rawData.put(new byte[Math.min(64, rawData.remaining())]);
            }
        }
        return model;
    }

    /** Loads with {@code loader} as the thread's context class loader. */
    private static NetGraph loadResource(ClassLoader loader, String name) throws IOException {
        ClassLoader previous = Thread.currentThread().getContextClassLoader();
        Thread.currentThread().setContextClassLoader(loader);
        try {
            return NetGraph.loadResource(name);
        } finally {
            Thread.currentThread().setContextClassLoader(previous);
        }
    }

    private static void assertModelOf(Path bundle, NetGraph loaded) {
        Golden golden = Fixtures.readBundleGoldens(bundle).get(0);
        try (NetGraph net = loaded) {
            assertEquals(golden.expected.valueX, net.evaluate(golden.state()).valueX(), TOLERANCE);
            assertEquals(1, net.coverage().states(), "the self-test must not be counted");
            assertEquals(1, net.getCacheStatistics().states());
        }
    }

    private void assertRejectedFromEverySource(Class<? extends IOException> type, String expectedText, byte[] model)
            throws IOException {
        Path file = Files.write(directory.resolve("model.onnx"), model);
        assertRejected(type, expectedText, () -> NetGraph.load(file));
        assertRejected(type, expectedText, () -> NetGraph.load(directory));
        assertRejected(type, expectedText, () -> NetGraph.load(new ByteArrayInputStream(model)));
        try (URLClassLoader loader = new URLClassLoader(new URL[] {directory.toUri().toURL()}, null)) {
            assertRejected(type, expectedText, () -> loadResource(loader, "model.onnx"));
        }
    }

    @ParameterizedTest
    @MethodSource(Fixtures.BUNDLES)
    void loadsFromEverySource(Path bundle) throws IOException {
        assertModelOf(bundle, NetGraph.load(bundle));
        assertModelOf(bundle, NetGraph.load(Files.write(directory.resolve("bare.onnx"), readModel(bundle))));
        try (InputStream stream = Files.newInputStream(bundle.resolve("model.onnx"))) {
            assertModelOf(bundle, NetGraph.load(stream));
        }
        assertModelOf(bundle, NetGraph.loadResource("/" + bundle.getFileName() + "/model.onnx"));
    }

    @Test
    void loadResourceFallsBackToTheLibraryClassLoader() throws IOException {
        try (URLClassLoader unrelated = new URLClassLoader(new URL[0], null)) {
            assertModelOf(BUNDLE_V2, loadResource(unrelated, "bundle-v2/model.onnx"));
        }
        assertModelOf(BUNDLE_V2, loadResource(null, "bundle-v2/model.onnx"));
    }

    @Test
    void missingModelIsRejected() {
        assertRejected(IOException.class, "no such model", () -> NetGraph.load(directory));
        assertRejected(IOException.class, "no such model", () -> NetGraph.load(directory.resolve("absent")));
        assertRejected(IOException.class, "class path", () -> NetGraph.loadResource("absent.onnx"));
    }

    @Test
    void truncatedModelIsRejected() throws IOException {
        byte[] model = readModel(BUNDLE_V2);
        for (int length : new int[] {0, 1, model.length / 2, model.length - 1}) {
            assertRejectedFromEverySource(IOException.class, "corrupt", Arrays.copyOf(model, length));
        }
    }

    @Test
    void corruptWeightsFailTheChecksum() throws IOException {
        assertRejectedFromEverySource(IOException.class, "its embedded checksum differs", zeroWeights());
    }

    @Test
    void wrongWeightsWithAValidChecksumFailTheSelfTest() throws IOException {
        assertRejectedFromEverySource(ParityException.class, "fails its self-test", updateChecksum(zeroWeights()));
    }

    @ParameterizedTest
    @CsvSource(delimiter = '|', quoteCharacter = '"', value = {
        "format_version | 2 | 4 | unsupported format_version 4 (supported: 1, 2, 3); upgrade netgraph-deploy",
        "format_version | 2 | 3 | the metadata has no 'family'",
        "format_version | 2 | x | unsupported format_version x",
        "precision | fp32 | int4 | unsupported precision 'int4'; upgrade netgraph-deploy",
        "min_onnxruntime | 1.18 | 1.99 | requires ONNX Runtime 1.99 or newer (its min_onnxruntime)",
        "row_width | 8 | x | the metadata is corrupt",
    })
    void unsupportedMetadataIsRejected(String key, String oldValue, String newValue, String expectedText)
            throws IOException {
        String prefix = "netgraph." + key + (char) 0x12 + (char) oldValue.length();
        String model = new String(readModel(BUNDLE_V2), ISO_8859_1).replace(prefix + oldValue, prefix + newValue);
        assertRejectedFromEverySource(IOException.class, expectedText, updateChecksum(model.getBytes(ISO_8859_1)));
    }

    @Test
    void version2RequiresItsChecksum() throws IOException {
        String model = new String(readModel(BUNDLE_V2), ISO_8859_1).replace("netgraph.sha256", "netgraph.unused");
        assertRejectedFromEverySource(IOException.class, "embedded checksum", model.getBytes(ISO_8859_1));
    }

    @Test
    void versionsAreComparedNumerically() {
        assertTrue(NativeRuntime.isOlder("1.9.0", "1.18"));
        assertFalse(NativeRuntime.isOlder("1.23.0", "1.23"));
        assertFalse(NativeRuntime.isOlder("2.0.1", "1.29"));
    }

    @Test
    void version1BundleIsCheckedOnItsFirstGoldens() throws IOException {
        copyBundle(BUNDLE_V1, directory);
        Path goldens = directory.resolve("goldens.jsonl.gz");
        String oldHash = Checksums.hashFile(goldens);
        Files.copy(BUNDLE_V2.resolve("goldens.jsonl.gz"), goldens, StandardCopyOption.REPLACE_EXISTING);
        updateListedHash(oldHash, goldens);
        assertRejected(ParityException.class, "value_x", () -> NetGraph.load(directory));
        assertRejected(ParityException.class, "value_x", () -> NetGraph.load(directory.resolve("model.onnx")));

        oldHash = Checksums.hashFile(goldens);
        try (OutputStream stream = new GZIPOutputStream(Files.newOutputStream(goldens))) {
            stream.write("{\"state\": {}}".getBytes(UTF_8));
        }
        updateListedHash(oldHash, goldens);
        assertRejected(IOException.class, "line 1: there is no `expected`", () -> NetGraph.load(directory));
    }

    private void updateListedHash(String oldHash, Path file) throws IOException {
        Path checksums = directory.resolve("SHA256SUMS");
        Files.write(checksums, Fixtures.readText(checksums).replace(oldHash, Checksums.hashFile(file)).getBytes(UTF_8));
    }

    @ParameterizedTest
    @ValueSource(strings = {"goldens.jsonl.gz", "check.json", "network.engine", "engine.json"})
    void everyListedFileIsVerified(String name) throws IOException {
        copyBundle(BUNDLE_V2, directory);
        Path file = directory.resolve(name);
        if (!Files.exists(file)) {
            String line = Checksums.hashFile(Files.createFile(file)) + "  " + name + "\n";
            Files.write(directory.resolve("SHA256SUMS"), line.getBytes(UTF_8), StandardOpenOption.APPEND);
        }
        NetGraph.load(directory).close();
        Files.write(file, new byte[] {' '}, StandardOpenOption.APPEND);
        assertRejected(IOException.class, name + " is corrupt, incomplete or edited", () -> NetGraph.load(directory));
        Files.delete(file);
        assertRejected(IOException.class, name + ": no such file", () -> NetGraph.load(directory));
    }

    @Test
    void modelMustMatchTheListedChecksum() throws IOException {
        copyBundle(BUNDLE_V1, directory);
        Files.write(directory.resolve("model.onnx"), readModel(BUNDLE_V2));
        assertRejected(IOException.class, "model.onnx is corrupt", () -> NetGraph.load(directory));
        Files.write(directory.resolve("SHA256SUMS"), new byte[0]);
        assertRejected(IOException.class, "does not list model.onnx", () -> NetGraph.load(directory));
    }

    @Test
    void editedReadmeAndWindowsLineEndingsAreAccepted() throws IOException {
        copyBundle(BUNDLE_V2, directory);
        Files.write(directory.resolve("README.md"), "edited".getBytes(UTF_8));
        for (Path file : Arrays.asList(directory.resolve("check.json"), directory.resolve("SHA256SUMS"))) {
            Files.write(file, ("\uFEFF" + Fixtures.readText(file).replace("\n", "\r\n")).getBytes(UTF_8));
        }
        assertModelOf(BUNDLE_V2, NetGraph.load(directory));
    }

    @Test
    void interruptedExportLoadsTheNewModelAtEveryStep() throws IOException {
        assertNotEquals(Fixtures.readBundleGoldens(BUNDLE_V1).get(0).expected.valueX,
                Fixtures.readBundleGoldens(BUNDLE_V2).get(0).expected.valueX, 0.01);
        Path pending = directory.resolve(".netgraph-pending");
        copyBundle(BUNDLE_V1, directory);
        copyBundle(BUNDLE_V2, pending);
        assertModelOf(BUNDLE_V2, NetGraph.load(directory.resolve("model.onnx")));
        for (String name : BUNDLE_FILES) {
            Files.move(pending.resolve(name), directory.resolve(name), StandardCopyOption.REPLACE_EXISTING);
            assertModelOf(BUNDLE_V2, NetGraph.load(directory));
        }
    }
}
