package netgraph.deploy;

import java.util.Arrays;
import java.util.Locale;
import java.util.stream.Stream;

/** A network family, which decides the feature ids that are typed nodes. Any other id is a leaf. */
enum Family {
    TREE("PLAYER", "ZONE", "STACK_OBJECT", "PERMANENT", "CARD", "ABILITY"),
    ENTITY("PLAYER", "STACK_OBJECT", "PERMANENT", "CARD", "ABILITY");

    private final int[] sortedTypeIds;

    Family(String... typeNames) {
        sortedTypeIds = Stream.of(typeNames).mapToInt(FeatureIds::hashName).sorted().toArray();
    }

    static Family parse(String name) {
        return Stream.of(values()).filter(family -> family.toString().equals(name)).findAny().orElseThrow(
                () -> Errors.createArgumentError("unsupported family '%.20s'; upgrade netgraph-deploy", name));
    }

    boolean isTyped(int id) {
        return id == FeatureIds.ROOT || Arrays.binarySearch(sortedTypeIds, id) >= 0;
    }

    /** The name in the metadata. */
    @Override
    public String toString() {
        return name().toLowerCase(Locale.ROOT);
    }
}
