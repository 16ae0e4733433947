package netgraph.deploy;

import java.nio.LongBuffer;
import java.util.Arrays;

/** One state's leaves and edge labels, and which of them are out of vocabulary. */
final class StateCoverage {
    /** In the node_rows output, typed nodes have smaller rows and known leaves larger ones. */
    private static final long UNKNOWN_LEAF_ROW = 7;
    private static final long UNKNOWN_LABEL_ROW = 0;

    final Counts leaves;
    final Counts labels;

    /** Consumes this state's part of the node_rows and label_rows outputs. */
    StateCoverage(State state, LongBuffer nodeRows, LongBuffer labelRows) {
        leaves = countIds(state.getIndices(), nodeRows, UNKNOWN_LEAF_ROW);
        labels = countIds(state.getEdgeLabels(), labelRows, UNKNOWN_LABEL_ROW);
    }

    private static Counts countIds(int[] ids, LongBuffer rows, long unknownRow) {
        int total = 0;
        int unknownCount = 0;
        int[] unknownIds = {};
        for (int id : ids) {
            long row = rows.get();
            total += row >= unknownRow ? 1 : 0;
            if (row == unknownRow) {
                if (unknownCount == unknownIds.length) {
                    unknownIds = Arrays.copyOf(unknownIds, 2 * unknownCount + 4);
                }
                unknownIds[unknownCount++] = id;
            }
        }
        Arrays.sort(unknownIds, 0, unknownCount);
        return new Counts(total, Arrays.copyOf(unknownIds, unknownCount));
    }

    static final class Counts {
        final int total;
        /** Ascending, with one entry per occurrence. */
        final int[] unknownIds;

        private Counts(int total, int[] unknownIds) {
            this.total = total;
            this.unknownIds = unknownIds;
        }

        /** The counts as if the unknown occurrences of these ids were absent. */
        Counts excludeIds(int[] excludedIds) {
            if (excludedIds.length == 0 || unknownIds.length == 0) {
                return this;
            }
            int[] kept = new int[unknownIds.length];
            int keptCount = 0;
            for (int id : unknownIds) {
                boolean isExcluded = false;
                for (int excluded : excludedIds) {
                    isExcluded |= id == excluded;
                }
                if (!isExcluded) {
                    kept[keptCount++] = id;
                }
            }
            return new Counts(total - unknownIds.length + keptCount, Arrays.copyOf(kept, keptCount));
        }

        int getKnownCount() {
            return total - unknownIds.length;
        }

        boolean isAllUnknown() {
            return total > 0 && unknownIds.length == total;
        }
    }
}
