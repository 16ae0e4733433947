package netgraph.deploy;

import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.stream.IntStream;
import netgraph.deploy.internal.Limits;

/** The metadata of model.onnx, which docs/bundle.md describes. Invalid metadata throws IllegalArgumentException. */
final class ModelInfo {
    static final String KEY_PREFIX = "netgraph.";

    private static final List<String> FORMAT_VERSIONS = Arrays.asList("1", "2", "3");

    final int formatVersion;
    final Family family;
    final String precision;
    final boolean isUntrained;
    final String minOnnxRuntime;
    /** Rows of {@link #rowWidth} floats in one subtree cache entry. */
    final int cacheParts;
    final int rowWidth;
    /** Rows in one result cache entry; 0 in format version 1, which has no result cache. */
    final int resultTokens;
    final int defaultCacheEntries;
    final boolean requiresOneRoot;
    /** Leaves that training left out of the vocabulary on purpose. They do not count against coverage. */
    final int[] omittedLeafIds;
    /** Null in format version 1. */
    final String selfTest;

    ModelInfo(Map<String, String> metadata) {
        if (!metadata.containsKey(KEY_PREFIX + "format_version")) {
            throw new IllegalArgumentException("the file is corrupt, or is not a model that `netgraph export` wrote");
        }
        formatVersion = parseFormatVersion(getEntry(metadata, "format_version"));
        precision = getEntry(metadata, "precision");
        Limits.getParityLimits(precision); // rejects an unknown precision
        isUntrained = Boolean.parseBoolean(getEntry(metadata, "untrained"));
        cacheParts = Integer.parseInt(getEntry(metadata, "cache_parts"));
        rowWidth = Integer.parseInt(getEntry(metadata, "row_width"));
        family = formatVersion < 3 ? Family.TREE : Family.parse(getEntry(metadata, "family"));
        defaultCacheEntries = formatVersion < 3 ? Limits.getInt("default_cache_entries")
                : Integer.parseInt(getEntry(metadata, "default_cache_entries"));
        boolean isVersion1 = formatVersion == 1;
        minOnnxRuntime = isVersion1 ? "1.18" : getEntry(metadata, "min_onnxruntime");
        resultTokens = isVersion1 ? 0 : Integer.parseInt(getEntry(metadata, "result_tokens"));
        requiresOneRoot = !isVersion1 && getEntry(metadata, "value_token").equals("root");
        omittedLeafIds = isVersion1 ? findOmittedLeafIds(parseInts(getEntry(metadata, "leaf_ids")))
                : parseInts(getEntry(metadata, "omitted_leaf_ids"));
        selfTest = isVersion1 ? null : getEntry(metadata, "self_test");
    }

    /** Rejects a format that a later release wrote. */
    static int parseFormatVersion(String version) {
        if (!FORMAT_VERSIONS.contains(version)) {
            throw Errors.createArgumentError(
                    "unsupported format_version %.20s (supported: %s); upgrade netgraph-deploy",
                    version, String.join(", ", FORMAT_VERSIONS));
        }
        return Integer.parseInt(version);
    }

    /** Parses comma-separated integers. */
    static int[] parseInts(String text) {
        return text.isEmpty() ? new int[0] : Arrays.stream(text.split(",")).mapToInt(Integer::parseInt).toArray();
    }

    private static int[] findOmittedLeafIds(int[] leafIds) {
        int[] playerNames = {FeatureIds.hashName("PlayerA"), FeatureIds.hashName("PlayerB")};
        boolean hasPlayerName = IntStream.of(leafIds).anyMatch(id -> id == playerNames[0] || id == playerNames[1]);
        return hasPlayerName ? new int[0] : playerNames;
    }

    private static String getEntry(Map<String, String> metadata, String key) {
        String value = metadata.get(KEY_PREFIX + key);
        if (value == null) {
            throw Errors.createArgumentError(
                    "the metadata has no '%s', so the file is corrupt; copy or export it again", key);
        }
        return value;
    }
}
