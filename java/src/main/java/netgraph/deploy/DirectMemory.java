package netgraph.deploy;

import com.sun.management.HotSpotDiagnosticMXBean;
import java.lang.management.BufferPoolMXBean;
import java.lang.management.ManagementFactory;
import java.lang.reflect.Field;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.logging.Level;

/**
 * A zeroed buffer that ONNX Runtime reads without a copy, and that {@link #close} frees without a garbage collection.
 * Each Java version has its own means for that, and Java 8's compiler sees none of them, hence the reflection.
 */
final class DirectMemory implements AutoCloseable {
    private static final long ALIGNMENT = 64;
    private static final int JAVA_VERSION =
            Integer.parseInt(System.getProperty("java.specification.version").replaceFirst("^1\\.", ""));
    /** From this version arenas are final; from 24, Unsafe's cleaner prints a warning. */
    private static final int FIRST_ARENA_VERSION = 22;

    /** Neither this nor a view of it may be used after {@link #close}. */
    final ByteBuffer buffer;

    private final AutoCloseable allocation;

    DirectMemory(int byteCount) {
        if (JAVA_VERSION >= FIRST_ARENA_VERSION) {
            allocation = (AutoCloseable) invokeForeign("Arena", "ofShared", null);
            buffer = (ByteBuffer) invokeForeign("MemorySegment", "asByteBuffer",
                    invokeForeign("Arena", "allocate", allocation, byteCount, ALIGNMENT));
        } else {
            buffer = ByteBuffer.allocateDirect(byteCount);
            allocation = this::invokeCleaner;
        }
        buffer.order(ByteOrder.nativeOrder());
    }

    /** How much more the JVM lets this class allocate. Its limit, by default the heap's, does not apply to arenas. */
    static long getFreeBytes() {
        if (JAVA_VERSION >= FIRST_ARENA_VERSION) {
            return Long.MAX_VALUE;
        }
        long usedBytes = 0;
        long maxBytes = 0;
        try {
            usedBytes = ManagementFactory.getPlatformMXBeans(BufferPoolMXBean.class).stream()
                    .filter(pool -> pool.getName().equals("direct"))
                    .mapToLong(BufferPoolMXBean::getTotalCapacity).sum();
            maxBytes = Long.parseLong(ManagementFactory.getPlatformMXBean(HotSpotDiagnosticMXBean.class)
                    .getVMOption("MaxDirectMemorySize").getValue());
        } catch (RuntimeException | LinkageError error) {
            NetGraph.LOGGER.log(Level.FINE, "Cannot read MaxDirectMemorySize", error);
        }
        return (maxBytes > 0 ? maxBytes : Runtime.getRuntime().maxMemory()) - usedBytes;
    }

    @Override
    public void close() {
        try {
            allocation.close();
        } catch (Exception error) {
            NetGraph.LOGGER.log(Level.FINE, "Cannot free a direct buffer before it is garbage collected", error);
        }
    }

    private static Object invokeForeign(String className, String methodName, Object target, long... arguments) {
        Class<?>[] types = new Class<?>[arguments.length];
        Object[] boxed = new Object[arguments.length];
        for (int i = 0; i < arguments.length; i++) {
            types[i] = long.class;
            boxed[i] = arguments[i];
        }
        try {
            return Class.forName("java.lang.foreign." + className).getMethod(methodName, types).invoke(target, boxed);
        } catch (ReflectiveOperationException error) {
            if (error instanceof InvocationTargetException && error.getCause() instanceof Error) {
                throw (Error) error.getCause();
            }
            throw new IllegalStateException("cannot allocate direct memory", error);
        }
    }

    private void invokeCleaner() throws ReflectiveOperationException {
        if (JAVA_VERSION == 8) {
            Method getCleaner = Class.forName("sun.nio.ch.DirectBuffer").getMethod("cleaner");
            getCleaner.getReturnType().getMethod("clean").invoke(getCleaner.invoke(buffer));
        } else {
            Field unsafe = Class.forName("sun.misc.Unsafe").getDeclaredField("theUnsafe");
            unsafe.setAccessible(true);
            unsafe.getType().getMethod("invokeCleaner", ByteBuffer.class).invoke(unsafe.get(null), buffer);
        }
    }
}
