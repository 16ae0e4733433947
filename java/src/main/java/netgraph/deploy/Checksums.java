package netgraph.deploy;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.io.InputStream;
import java.math.BigInteger;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** A SHA256SUMS file, as sha256sum writes it. */
final class Checksums {
    static final String HINT = "copy or export the bundle again";

    private static final Pattern LINE = Pattern.compile("(\\p{XDigit}{64})\\s+\\*?(?:\\./)?(.+)");

    private final Map<String, String> hashesByName = new HashMap<>();

    Checksums(Path file) throws IOException {
        String[] lines = readText(file).split("\\R");
        for (int i = 0; i < lines.length; i++) {
            Matcher match = LINE.matcher(lines[i].trim());
            if (match.matches()) {
                hashesByName.put(match.group(2), match.group(1).toLowerCase(Locale.ROOT));
            } else if (!lines[i].trim().isEmpty() && !lines[i].startsWith("#")) {
                throw new IOException(file + ": line " + (i + 1) + " is not a sha256sum line");
            }
        }
    }

    boolean contains(String name) {
        return hashesByName.containsKey(name);
    }

    /** {@code file} must be listed, and {@code actual} is its hash. */
    void verifyFile(Path file, String actual) throws IOException {
        String name = file.getFileName().toString();
        String expected = hashesByName.get(name);
        // Git on Windows and some editors rewrite a text file's line endings, which leaves its content unchanged.
        if (!actual.equals(expected) && !(name.endsWith(".json") && hashText(readText(file)).equals(expected))) {
            throw new IOException(String.format(
                    "%s is corrupt, incomplete or edited: its sha256 is %.12s..., expected %.12s...; %s",
                    file, actual, expected, HINT));
        }
    }

    /** UTF-8 text with LF line endings and no byte order mark. */
    static String readText(Path file) throws IOException {
        return new String(Files.readAllBytes(file), UTF_8).replaceFirst("^\uFEFF", "").replace("\r\n", "\n");
    }

    static String hashFile(Path file) throws IOException {
        MessageDigest digest = createDigest();
        byte[] block = new byte[1 << 16];
        try (InputStream stream = Files.newInputStream(file)) {
            for (int count; (count = stream.read(block)) >= 0; ) {
                digest.update(block, 0, count);
            }
        }
        return formatDigest(digest);
    }

    private static String hashText(String text) {
        MessageDigest digest = createDigest();
        digest.update(text.getBytes(UTF_8));
        return formatDigest(digest);
    }

    static MessageDigest createDigest() {
        try {
            return MessageDigest.getInstance("SHA-256");
        } catch (NoSuchAlgorithmException error) {
            throw new AssertionError("every JVM has SHA-256", error);
        }
    }

    /** The hexadecimal hash of the bytes so far. {@code digest} can take more bytes afterwards. */
    static String formatDigest(MessageDigest digest) {
        try {
            return String.format("%064x", new BigInteger(1, ((MessageDigest) digest.clone()).digest()));
        } catch (CloneNotSupportedException error) {
            throw new IllegalStateException("the SHA-256 of " + digest.getProvider() + " cannot be cloned", error);
        }
    }
}
