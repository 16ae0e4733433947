package netgraph.deploy;

import netgraph.deploy.internal.Limits;

/** How a model runs. The defaults suit many JVMs on one machine. Each method returns a modified copy. */
public final class Options {
    private static final int MAX_CACHE_ENTRIES = Limits.getInt("max_cache_entries");
    private static final int MAX_THREADS = Limits.getInt("max_threads");
    /** A container may report every core of its host, and more workers make smaller batches. */
    private static final int MAX_DEFAULT_ASYNC_WORKERS = 4;

    final int threads;
    /** Null for the model's default. */
    final Integer cacheEntries;
    final int asyncWorkers;

    /** One thread per call, with the cache on. */
    public Options() {
        this(1, null, Math.min(Runtime.getRuntime().availableProcessors(), MAX_DEFAULT_ASYNC_WORKERS));
    }

    private Options(int threads, Integer cacheEntries, int asyncWorkers) {
        this.threads = threads;
        this.cacheEntries = cacheEntries;
        this.asyncWorkers = asyncWorkers;
    }

    /** The thread count of one call. Calls from several game threads run in parallel at any setting. */
    public Options threads(int count) {
        return new Options(requireRange("threads", count, 1, MAX_THREADS), cacheEntries, asyncWorkers);
    }

    /**
     * How many subtrees to cache, which also sizes the result cache; 0 disables both. The default is the model's own,
     * halved until it needs at most half of the JVM's free direct memory.
     */
    public Options cacheEntries(int count) {
        return new Options(threads, requireRange("cacheEntries", count, 0, MAX_CACHE_ENTRIES), asyncWorkers);
    }

    /** How many batches of {@link NetGraph#evaluateAsync} run in parallel. The default is one per core, up to 4. */
    public Options asyncWorkers(int count) {
        return new Options(threads, cacheEntries, requireRange("asyncWorkers", count, 1, MAX_THREADS));
    }

    private static int requireRange(String name, int value, int min, int max) {
        if (value < min || value > max) {
            throw Errors.createArgumentError("%s must be an integer in [%d, %d], not %d", name, min, max, value);
        }
        return value;
    }
}
