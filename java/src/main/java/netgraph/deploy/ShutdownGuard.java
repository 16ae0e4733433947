package netgraph.deploy;

import ai.onnxruntime.OrtEnvironment;
import ai.onnxruntime.OrtLoggingLevel;
import java.lang.reflect.Field;
import java.lang.reflect.Method;
import java.util.concurrent.Callable;
import java.util.concurrent.locks.ReadWriteLock;
import java.util.concurrent.locks.ReentrantReadWriteLock;
import java.util.logging.Level;

/**
 * Keeps the JVM from exiting while a thread is inside ONNX Runtime, which would crash it. A shutdown hook waits for
 * the running native calls and rejects later ones.
 */
final class ShutdownGuard {
    private static final ReadWriteLock LOCK = new ReentrantReadWriteLock();

    private static boolean isShutDown;
    private static Callable<?> releaseEnvironment;

    static {
        try {
            Runtime.getRuntime().addShutdownHook(new Thread(ShutdownGuard::shutDown, "netgraph-shutdown"));
        } catch (IllegalStateException alreadyShuttingDown) {
            isShutDown = true;
        }
    }

    private ShutdownGuard() {}

    /** Starts a section of native calls, which {@link #leave} ends. */
    static void enter() {
        if (!tryEnter()) {
            throw new IllegalStateException("the JVM is shutting down, so ONNX Runtime cannot be called");
        }
    }

    static boolean tryEnter() {
        LOCK.readLock().lock();
        if (isShutDown) {
            leave();
            return false;
        }
        return true;
    }

    static void leave() {
        LOCK.readLock().unlock();
    }

    /**
     * ONNX Runtime's own hook runs concurrently with ours and releases the native environment (onnxruntime#31352).
     * That is a reference-counted singleton, so a second reference keeps it alive. No public method takes one.
     */
    static void retainEnvironment() {
        try {
            Field apiField = Class.forName("ai.onnxruntime.OnnxRuntime").getDeclaredField("ortApiHandle");
            Method create = OrtEnvironment.class.getDeclaredMethod("createHandle", long.class, int.class, String.class);
            Method close = OrtEnvironment.class.getDeclaredMethod("close", long.class, long.class);
            apiField.setAccessible(true);
            create.setAccessible(true);
            close.setAccessible(true);
            Object api = apiField.get(null);
            Object handle = create.invoke(null, api, OrtLoggingLevel.ORT_LOGGING_LEVEL_WARNING.getValue(), "netgraph");
            releaseEnvironment = () -> close.invoke(null, api, handle);
        } catch (ReflectiveOperationException | RuntimeException error) {
            NetGraph.LOGGER.log(Level.FINE, "Cannot retain ONNX Runtime's environment", error);
        }
        // Throws IllegalStateException if the hooks have started, since the reference may then have come too late.
        Runtime.getRuntime().removeShutdownHook(Thread.currentThread());
    }

    private static void shutDown() {
        LOCK.writeLock().lock();
        try {
            isShutDown = true;
            if (releaseEnvironment != null) {
                releaseEnvironment.call();
            }
        } catch (Exception error) {
            NetGraph.LOGGER.log(Level.FINE, "Cannot release ONNX Runtime's environment", error);
        } finally {
            LOCK.writeLock().unlock();
        }
    }
}
