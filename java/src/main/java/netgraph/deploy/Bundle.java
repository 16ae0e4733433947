package netgraph.deploy;

import static netgraph.deploy.internal.BundleFiles.CHECKSUMS;
import static netgraph.deploy.internal.BundleFiles.ENGINE;
import static netgraph.deploy.internal.BundleFiles.ENGINE_METADATA;
import static netgraph.deploy.internal.BundleFiles.GOLDENS;
import static netgraph.deploy.internal.BundleFiles.MODEL;
import static netgraph.deploy.internal.BundleFiles.REPORT;
import static netgraph.deploy.internal.BundleFiles.resolveFile;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.nio.file.attribute.BasicFileAttributes;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import netgraph.deploy.internal.JsonRecord;

/** A verified model, and the self-test to run when it is loaded. */
final class Bundle {
    private static final String FORMAT_KEY = "netgraph_bundle_format";
    private static final List<String> REQUIRED_FILES = Arrays.asList(MODEL, GOLDENS, REPORT);
    /** Verified if listed. The README is not, because users edit it. */
    private static final List<String> VERIFIED_FILES = Arrays.asList(MODEL, GOLDENS, REPORT, ENGINE, ENGINE_METADATA);
    private static final List<String> FILES = Arrays.asList(MODEL, GOLDENS, REPORT, ENGINE, ENGINE_METADATA, CHECKSUMS);
    private static final int MAX_RETRIES = 2;

    final ModelFile model;
    final SelfTest selfTest;

    /** A model with no other file. */
    Bundle(ModelFile model) throws IOException {
        this(model, SelfTest.parseEmbedded(model));
    }

    private Bundle(ModelFile model, SelfTest selfTest) {
        this.model = model;
        this.selfTest = selfTest;
    }

    /** Opens a bundle or a bare model file. Retries if an export replaced the files while they were being read. */
    static Bundle open(Path location) throws IOException {
        boolean isDirectory = Files.isDirectory(location);
        Path directory = isDirectory ? location : location.toAbsolutePath().getParent();
        if (!isDirectory && !(location.endsWith(MODEL) && isBundle(directory))) {
            return new Bundle(ModelFile.read(location));
        }
        for (int retryCount = 0; ; retryCount++) {
            List<Object> versions = getFileVersions(directory);
            try {
                return openDirectory(directory);
            } catch (IOException error) {
                if (retryCount == MAX_RETRIES || versions.equals(getFileVersions(directory))) {
                    throw error;
                }
            }
        }
    }

    private static Bundle openDirectory(Path directory) throws IOException {
        if (FILES.stream().noneMatch(name -> !name.equals(MODEL) && Files.exists(resolveFile(directory, name)))) {
            return new Bundle(ModelFile.read(resolveFile(directory, MODEL)));
        }
        Path report = requireFile(directory, REPORT);
        try {
            int version = JsonRecord.parse(Checksums.readText(report)).getInt(FORMAT_KEY, 0);
            ModelInfo.parseFormatVersion(Integer.toString(version));
        } catch (IllegalArgumentException error) {
            throw new IOException(report + ": " + error.getMessage(), error);
        }
        Checksums checksums = new Checksums(requireFile(directory, CHECKSUMS));
        for (String name : REQUIRED_FILES) {
            if (!checksums.contains(name)) {
                throw new IOException(directory.resolve(CHECKSUMS) + " does not list " + name + "; " + Checksums.HINT);
            }
        }
        ModelFile model = ModelFile.read(resolveFile(directory, MODEL));
        for (String name : VERIFIED_FILES) {
            if (checksums.contains(name)) {
                Path file = requireFile(directory, name);
                checksums.verifyFile(file, name.equals(MODEL) ? model.sha256 : Checksums.hashFile(file));
            }
        }
        return model.info.selfTest != null ? new Bundle(model)
                : new Bundle(model, SelfTest.readFirstGoldens(resolveFile(directory, GOLDENS)));
    }

    /** Whether an export wrote this directory, which may have been corrupted since. */
    private static boolean isBundle(Path directory) {
        try {
            return JsonRecord.parse(Checksums.readText(resolveFile(directory, REPORT))).has(FORMAT_KEY);
        } catch (IOException | IllegalArgumentException error) {
            return false;
        }
    }

    private static Path requireFile(Path directory, String name) throws IOException {
        Path file = resolveFile(directory, name);
        if (!Files.isRegularFile(file)) {
            throw new NoSuchFileException(file.toString(), null, "no such file; " + Checksums.HINT);
        }
        return file;
    }

    private static List<Object> getFileVersions(Path directory) {
        List<Object> versions = new ArrayList<>();
        for (String name : FILES) {
            Path file = resolveFile(directory, name);
            try {
                BasicFileAttributes attributes = Files.readAttributes(file, BasicFileAttributes.class);
                versions.add(Arrays.asList(file, attributes.fileKey(), attributes.lastModifiedTime()));
            } catch (IOException error) {
                versions.add(null);
            }
        }
        return versions;
    }
}
