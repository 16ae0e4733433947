package netgraph.deploy;

import java.util.Locale;

/** Creates exceptions, with the same text in every locale. */
final class Errors {
    private Errors() {}

    static IllegalArgumentException createArgumentError(String format, Object... values) {
        return new IllegalArgumentException(String.format(Locale.ROOT, format, values));
    }

    static IllegalStateException createClosedError() {
        return new IllegalStateException("this NetGraph is closed");
    }

    static IllegalArgumentException addStateIndex(int stateIndex, IllegalArgumentException error) {
        return createArgumentError("states[%d]: %s", stateIndex, error.getMessage());
    }
}
