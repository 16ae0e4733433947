package netgraph.deploy;

import java.nio.charset.StandardCharsets;

/** The hash with which MageZero's encoder converts a string to a feature id. */
final class FeatureIds {
    static final int ROOT = 0;

    private static final long MULTIPLIER = 0x9E3779B185EBCA87L;

    private FeatureIds() {}

    static int hashName(String name) {
        byte[] bytes = name.getBytes(StandardCharsets.UTF_8);
        long state = splitMix(MULTIPLIER ^ bytes.length * MULTIPLIER);
        long word = 0;
        for (int i = 0; i < bytes.length; i++) {
            word |= (bytes[i] & 0xFFL) << 8 * (i % 8);
            if (i % 8 == 7) {
                state = Long.rotateLeft(state ^ splitMix(word), 27) * MULTIPLIER + 0x165667B19E3779F9L;
                word = 0;
            }
        }
        state ^= splitMix(word);
        state = (state ^ state >>> 33) * 0xFF51AFD7ED558CCDL;
        state = (state ^ state >>> 33) * 0xC4CEB9FE1A85EC53L;
        return (int) (Math.abs(state ^ state >>> 33) % Integer.MAX_VALUE);
    }

    private static long splitMix(long word) {
        long mixed = (word ^ word >>> 30) * 0xBF58476D1CE4E5B9L;
        mixed = (mixed ^ mixed >>> 27) * 0x94D049BB133111EBL;
        return mixed ^ mixed >>> 31;
    }
}
