package netgraph.deploy;

import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtException;
import java.io.IOException;
import java.nio.file.Files;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Loads ONNX Runtime's native library, once per JVM. */
final class NativeRuntime {
    private static final Pattern VERSION = Pattern.compile("(\\d{1,4})\\.(\\d{1,4}).*");
    private static final String FIRST_VERSION_WITH_UPLOADER = "1.29";
    private static final String TELEMETRY_VARIABLE = "ORT_DISABLE_TELEMETRY";

    private static OrtEnvironment environment;
    /** A class whose initializer failed gives the cause only once. */
    private static Throwable loadError;

    private NativeRuntime() {}

    /** The caller must be inside {@link ShutdownGuard#enter}. */
    static synchronized OrtEnvironment getEnvironment() throws IOException {
        if (environment == null && loadError == null) {
            try {
                OrtEnvironment loaded = OrtEnvironment.getEnvironment();
                ShutdownGuard.retainEnvironment();
                disableTelemetry(loaded);
                environment = loaded;
            } catch (LinkageError error) {
                loadError = error;
            }
        }
        if (loadError != null) {
            throw new IOException(describeLoadError(loadError), loadError);
        }
        return environment;
    }

    static String getDescription() throws IOException {
        return "ONNX Runtime " + getEnvironment().getVersion();
    }

    static void requireVersion(String minVersion, String purpose) throws IOException {
        String version = getEnvironment().getVersion();
        if (isOlder(version, minVersion)) {
            throw new IOException(purpose + " requires ONNX Runtime " + minVersion
                    + " or newer (its min_onnxruntime), but " + version
                    + " is on the class path; upgrade com.microsoft.onnxruntime:onnxruntime");
        }
    }

    /** Compares the major and minor numbers. A version of another form is left for ONNX Runtime to reject. */
    static boolean isOlder(String version, String other) {
        Matcher left = VERSION.matcher(version);
        Matcher right = VERSION.matcher(other);
        return left.matches() && right.matches() && getOrdinal(left) < getOrdinal(right);
    }

    private static int getOrdinal(Matcher version) {
        return Integer.parseInt(version.group(1)) * 10_000 + Integer.parseInt(version.group(2));
    }

    /** The API stops later events only. The variable stops all, but a JVM cannot set its own environment. */
    private static void disableTelemetry(OrtEnvironment loaded) {
        String setting = System.getenv(TELEMETRY_VARIABLE);
        if (setting == null && !isOlder(loaded.getVersion(), FIRST_VERSION_WITH_UPLOADER)) {
            NetGraph.LOGGER.warning("ONNX Runtime " + loaded.getVersion() + " reports telemetry by default; set "
                    + TELEMETRY_VARIABLE + "=1 in the JVM's environment to disable it.");
        }
        try {
            if (!"0".equals(setting)) {
                loaded.setTelemetry(false);
            }
        } catch (OrtException error) {
            NetGraph.LOGGER.warning("ONNX Runtime did not disable its telemetry events: " + error.getMessage());
        }
    }

    private static String describeLoadError(Throwable error) {
        Throwable cause = error;
        while (cause.getCause() != null) {
            cause = cause.getCause();
        }
        String prefix = "ONNX Runtime cannot load its native library, which it extracts to java.io.tmpdir ("
                + System.getProperty("java.io.tmpdir") + "): ";
        try {
            Files.delete(Files.createTempDirectory("netgraph"));
        } catch (IOException writeError) {
            return prefix + "the directory is not writable (" + writeError + "); set -Djava.io.tmpdir to one that is";
        }
        return prefix + cause + "; if the directory is full or mounted noexec, set -Djava.io.tmpdir to another";
    }
}
