package netgraph.deploy;

import java.io.IOException;
import java.io.InputStream;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.NoSuchFileException;
import java.nio.file.Path;
import java.security.MessageDigest;
import java.util.Arrays;
import java.util.HashMap;
import java.util.Map;

/** A verified model.onnx. From format version 2, its last 64 bytes are the SHA-256 of all preceding bytes. */
final class ModelFile {
    private static final int CHECKSUM_LENGTH = 64;
    private static final int BLOCK_SIZE = 1 << 16;
    // Field numbers in onnx.proto.
    private static final int MODEL_METADATA = 14;
    private static final int ENTRY_KEY = 1;
    private static final int ENTRY_VALUE = 2;

    /** Identifies the model in messages. */
    final String name;
    /** The bytes for ONNX Runtime, in which no input is optional. */
    final byte[] content;
    /** Of the whole file, as it was read. */
    final String sha256;
    final ModelInfo info;

    private ModelFile(String name, byte[] content) throws IOException {
        this.name = name;
        this.content = content;
        try {
            Map<String, String> metadata = readMetadata(content);
            info = new ModelInfo(metadata);
            int checksumOffset = Math.max(content.length - CHECKSUM_LENGTH, 0);
            MessageDigest digest = Checksums.createDigest();
            digest.update(content, 0, checksumOffset);
            String checksum = metadata.get(ModelInfo.KEY_PREFIX + "sha256");
            if ((info.formatVersion > 1 || checksum != null) && !Checksums.formatDigest(digest).equals(checksum)) {
                throw new IOException(name
                        + ": the file is corrupt or edited: its embedded checksum differs; copy or export it again");
            }
            digest.update(content, checksumOffset, content.length - checksumOffset);
            sha256 = Checksums.formatDigest(digest);
            OptionalInputs.removeDefaults(content);
        } catch (NumberFormatException error) {
            throw new IOException(name + ": the metadata is corrupt; copy or export the file again", error);
        } catch (IllegalArgumentException error) {
            throw new IOException(name + ": " + error.getMessage(), error);
        }
    }

    static ModelFile read(Path file) throws IOException {
        if (!Files.isRegularFile(file)) {
            throw new NoSuchFileException(file.toString(), null, "no such model; `netgraph export` writes one");
        }
        // Files.readAllBytes would leave a direct buffer of the file's size cached in the calling thread.
        try (InputStream stream = Files.newInputStream(file)) {
            return read(file.toString(), stream);
        }
    }

    static ModelFile read(String name, InputStream stream) throws IOException {
        byte[] content = new byte[stream.available()];
        byte[] block = new byte[BLOCK_SIZE];
        int size = 0;
        for (int count; (count = stream.read(block)) >= 0; size += count) {
            if (size + count > content.length) {
                content = Arrays.copyOf(content, size + count + size / 2);
            }
            System.arraycopy(block, 0, content, size, count);
        }
        return new ModelFile(name, size == content.length ? content : Arrays.copyOf(content, size));
    }

    private static Map<String, String> readMetadata(byte[] content) {
        Map<String, String> metadata = new HashMap<>();
        for (ByteBuffer entry : Protobuf.getFields(ByteBuffer.wrap(content), MODEL_METADATA)) {
            metadata.put(Protobuf.getString(entry, ENTRY_KEY), Protobuf.getString(entry, ENTRY_VALUE));
        }
        return metadata;
    }
}
