package netgraph.deploy;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.stream.Stream;
import netgraph.deploy.internal.Limits;

/** Running vocabulary counts, which log one warning when they indicate another encoder, or drift. */
final class CoverageMonitor {
    private static final double MIN_COVERAGE = Limits.getDouble("min_coverage");
    private static final double MAX_MISSING_SHARE = Limits.getDouble("drift_max_missing_share");
    private static final int CHECK_INTERVAL = Limits.getInt("drift_check_interval");
    private static final int MAX_TRACKED_IDS = Limits.getInt("max_tracked_missing_ids");
    private static final int MISMATCH_CHECK_STATES = Limits.getInt("mismatch_check_states");
    private static final int MISMATCH_MIN_LEAVES = Limits.getInt("mismatch_min_leaves");
    private static final int ZONE_ID = FeatureIds.hashName("ZONE");
    private static final int IDS_PER_SUMMARY = 10;
    private static final int IDS_PER_WARNING = 3;

    private final Family family;
    private final int[] omittedLeafIds;
    private final Totals leaves = new Totals("leaf");
    private final Totals labels = new Totals("edge label");
    private long stateCount;
    private long nextCheck = CHECK_INTERVAL;
    private boolean hasWarned;

    CoverageMonitor(ModelInfo info) {
        family = info.family;
        omittedLeafIds = info.omittedLeafIds;
    }

    synchronized void addResults(List<State> states, List<StateResult> results) {
        for (int i = 0; i < results.size(); i++, stateCount++) {
            StateCoverage coverage = results.get(i).coverage;
            StateCoverage.Counts leafCounts = coverage.leaves.excludeIds(omittedLeafIds);
            leaves.addCounts(leafCounts);
            labels.addCounts(coverage.labels);
            if (stateCount < MISMATCH_CHECK_STATES && !hasWarned) {
                checkEncoder(states.get(i), leafCounts, coverage.labels);
            }
        }
        if (stateCount >= nextCheck && !hasWarned) {
            checkDrift();
        }
    }

    /** Rejects a state that has leaves, none of them in the vocabulary. */
    void requireKnownLeaf(int stateIndex, StateCoverage coverage) {
        if (coverage.leaves.isAllUnknown() && coverage.leaves.excludeIds(omittedLeafIds).isAllUnknown()) {
            throw Errors.createArgumentError(
                    "states[%d]: 0 of %d leaf ids are in the model's vocabulary; check the encoder version",
                    stateIndex, coverage.leaves.total);
        }
    }

    synchronized Coverage summarize() {
        return new Coverage(stateCount, leaves.getCoverage(), labels.getCoverage(),
                leaves.getMostFrequentMissingIds(IDS_PER_SUMMARY), labels.getMostFrequentMissingIds(IDS_PER_SUMMARY));
    }

    /**
     * Tree states have ZONE nodes and entity states have none. An artificial state may be either, so a state must also
     * have the size of a real one, and low coverage.
     */
    private void checkEncoder(State state, StateCoverage.Counts leafCounts, StateCoverage.Counts labelCounts) {
        boolean hasZone = Arrays.stream(state.getIndices()).anyMatch(id -> id == ZONE_ID);
        if (hasZone != family.isTyped(ZONE_ID) && leafCounts.total >= MISMATCH_MIN_LEAVES
                && Stream.of(leafCounts, labelCounts)
                        .anyMatch(counts -> counts.getKnownCount() < MIN_COVERAGE * counts.total)) {
            logWarning("The scores are unreliable, because this %s network was likely given states of the %s encoder: "
                            + "a state has %s, and the vocabulary contains %d of its %d leaves and %d of its %d edge "
                            + "labels.",
                    family, hasZone ? Family.TREE : Family.ENTITY, hasZone ? "ZONE nodes" : "no ZONE node",
                    leafCounts.getKnownCount(), leafCounts.total, labelCounts.getKnownCount(), labelCounts.total);
        }
    }

    private void logWarning(String format, Object... values) {
        hasWarned = true;
        NetGraph.LOGGER.warning(String.format(Locale.ROOT, format, values));
    }

    private void checkDrift() {
        List<String> problems = leaves.findProblems(stateCount);
        problems.addAll(labels.findProblems(stateCount));
        nextCheck = stateCount + CHECK_INTERVAL;
        if (!problems.isEmpty()) {
            logWarning("The encoder may have drifted from this network's vocabulary: %s. "
                    + "`netgraph coverage` lists the missing ids.", String.join("; ", problems));
        }
    }

    private static final class Totals {
        private final String idType;
        private Map<Integer, Long> statesByMissingId = new HashMap<>();
        private long count;
        private long unknownCount;

        Totals(String idType) {
            this.idType = idType;
        }

        void addCounts(StateCoverage.Counts counts) {
            int[] ids = counts.unknownIds;
            count += counts.total;
            unknownCount += ids.length;
            for (int i = 0; i < ids.length; i++) {
                if (i == 0 || ids[i] != ids[i - 1]) {
                    statesByMissingId.merge(ids[i], 1L, Long::sum);
                }
            }
            if (statesByMissingId.size() > 2 * MAX_TRACKED_IDS) { // bounds memory; only frequent ids are reported
                statesByMissingId = getMostFrequentMissingIds(MAX_TRACKED_IDS);
            }
        }

        double getCoverage() {
            return 1 - (double) unknownCount / Math.max(count, 1);
        }

        List<String> findProblems(long stateCount) {
            List<String> problems = new ArrayList<>();
            if (getCoverage() < MIN_COVERAGE) {
                problems.add(String.format(Locale.ROOT, "%s coverage is %.2f%%, below %.2f%%",
                        idType, 100 * getCoverage(), 100 * MIN_COVERAGE));
            }
            getMostFrequentMissingIds(IDS_PER_WARNING).forEach((id, states) -> {
                if (states > MAX_MISSING_SHARE * stateCount) {
                    problems.add(String.format(Locale.ROOT, "%s %d is unknown and occurs in %.0f%% of states",
                            idType, id, 100.0 * states / stateCount));
                }
            });
            return problems;
        }

        /** The most frequent first; ties in ascending id order. */
        LinkedHashMap<Integer, Long> getMostFrequentMissingIds(int maxCount) {
            LinkedHashMap<Integer, Long> sorted = new LinkedHashMap<>();
            statesByMissingId.entrySet().stream()
                    .sorted(Map.Entry.<Integer, Long>comparingByValue().reversed().thenComparing(Map.Entry::getKey))
                    .limit(maxCount)
                    .forEachOrdered(entry -> sorted.put(entry.getKey(), entry.getValue()));
            return sorted;
        }
    }
}
