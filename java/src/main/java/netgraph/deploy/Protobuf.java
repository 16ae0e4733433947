package netgraph.deploy;

import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.util.ArrayList;
import java.util.List;

/** Reads the length-delimited fields of a protobuf message. Invalid bytes throw IllegalArgumentException. */
final class Protobuf {
    private static final int VARINT = 0;
    private static final int FIXED64 = 1;
    private static final int LENGTH_DELIMITED = 2;
    private static final int FIXED32 = 5;

    private Protobuf() {}

    /** Views of the fields with this number. */
    static List<ByteBuffer> getFields(ByteBuffer message, int fieldNumber) {
        List<ByteBuffer> fields = new ArrayList<>();
        for (ByteBuffer rest = message.duplicate(); rest.hasRemaining(); ) {
            long tag = readVarint(rest);
            long length = readLength(rest, (int) tag & 7);
            if (tag == 0 || length < 0 || length > rest.remaining()) {
                throw createError();
            }
            if (tag == (fieldNumber << 3 | LENGTH_DELIMITED)) {
                ByteBuffer field = rest.slice();
                field.limit((int) length);
                fields.add(field);
            }
            rest.position(rest.position() + (int) length);
        }
        return fields;
    }

    /** A string field, which is empty if absent. */
    static String getString(ByteBuffer message, int fieldNumber) {
        List<ByteBuffer> fields = getFields(message, fieldNumber);
        return fields.isEmpty() ? "" : StandardCharsets.UTF_8.decode(fields.get(0)).toString();
    }

    /** How many bytes of the current field remain after this call. */
    private static long readLength(ByteBuffer bytes, int wireType) {
        switch (wireType) {
            case VARINT:
                readVarint(bytes);
                return 0;
            case FIXED64:
                return Long.BYTES;
            case LENGTH_DELIMITED:
                return readVarint(bytes);
            case FIXED32:
                return Integer.BYTES;
            default:
                throw createError();
        }
    }

    private static long readVarint(ByteBuffer bytes) {
        long value = 0;
        for (int shift = 0; shift < Long.SIZE && bytes.hasRemaining(); shift += 7) {
            byte part = bytes.get();
            value |= (part & 0x7FL) << shift;
            if (part >= 0) {
                return value;
            }
        }
        throw createError();
    }

    private static IllegalArgumentException createError() {
        return new IllegalArgumentException("the file is corrupt or is not an ONNX model; copy or export it again");
    }
}
