package netgraph.deploy;

import java.io.IOException;
import java.util.concurrent.locks.ReadWriteLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import java.util.function.Function;

/** Owns a model's native resources. Freeing them during a call could crash the JVM, so close waits for calls. */
final class ScorerHandle implements AutoCloseable {
    private final ReadWriteLock lock = new ReentrantReadWriteLock();
    private Session session;
    private Scorer scorer;
    private boolean isClosed;

    /** Loads the model, and runs its self-test. */
    ScorerHandle(Bundle bundle, Options options) throws IOException {
        ShutdownGuard.enter();
        try {
            session = new Session(bundle.model, options.threads);
            bundle.selfTest.run(bundle.model.name, session);
            scorer = options.cacheEntries == null
                    ? Scorer.createWithDefaultCache(session) : new Scorer(session, options.cacheEntries);
        } finally {
            try {
                if (session != null && scorer == null) {
                    session.close();
                }
            } finally {
                ShutdownGuard.leave();
            }
        }
    }

    /** Calls run in parallel. */
    <T> T callScorer(Function<Scorer, T> call) {
        lock.readLock().lock();
        try {
            if (isClosed) {
                throw Errors.createClosedError();
            }
            ShutdownGuard.enter();
            try {
                return call.apply(scorer);
            } finally {
                ShutdownGuard.leave();
            }
        } finally {
            lock.readLock().unlock();
        }
    }

    /** Makes no native call, so it needs neither the lock nor the guard. */
    CacheStatistics getCacheStatistics() {
        return scorer.getCacheStatistics();
    }

    @Override
    public void close() {
        lock.writeLock().lock();
        try {
            // Once the JVM is exiting, the operating system reclaims everything.
            if (!isClosed && ShutdownGuard.tryEnter()) {
                try {
                    scorer.close();
                    session.close();
                } finally {
                    ShutdownGuard.leave();
                }
            }
        } finally {
            isClosed = true;
            lock.writeLock().unlock();
        }
    }
}
