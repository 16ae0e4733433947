package netgraph.deploy.internal;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonParseException;
import com.google.gson.JsonParser;
import com.google.gson.JsonPrimitive;
import java.util.function.Predicate;
import java.util.stream.Stream;

/** A JSON object. A getter returns null for an absent key, and throws IllegalArgumentException for another type. */
public final class JsonRecord {
    private final JsonObject fields;

    private JsonRecord(JsonElement fields) {
        this.fields = fields.getAsJsonObject();
    }

    /** Gson is lenient here, so it reads the NaN and Infinity that Python writes, as strings. */
    public static JsonRecord parse(String text) {
        JsonElement value;
        try {
            value = JsonParser.parseString(text);
        } catch (JsonParseException error) {
            String reason = (error.getCause() != null ? error.getCause() : error).getMessage();
            // Gson's advice is for programmers, and its line 1 is any line of a JSON lines file.
            reason = reason.split("\n")[0].replaceFirst("^Use JsonReader.* malformed JSON", "Unexpected text");
            throw new IllegalArgumentException("invalid JSON: " + reason.replace(" line 1 ", " "), error);
        }
        if (!value.isJsonObject()) {
            throw new IllegalArgumentException("expected a JSON object");
        }
        return new JsonRecord(value);
    }

    public boolean has(String key) {
        return fields.has(key) && !fields.get(key).isJsonNull();
    }

    public JsonRecord getRecord(String key) {
        return !has(key) ? null
                : new JsonRecord(require(fields.get(key).isJsonObject(), key, fields.get(key), "an object"));
    }

    public Boolean getBoolean(String key) {
        JsonElement value = fields.get(key);
        return !has(key) ? null
                : require(isPrimitive(value, JsonPrimitive::isBoolean), key, value, "a boolean").getAsBoolean();
    }

    public Double getDouble(String key) {
        return has(key) ? toDouble(key, fields.get(key)) : null;
    }

    public int getInt(String key, int defaultValue) {
        return has(key) ? toInt(key, fields.get(key)) : defaultValue;
    }

    public int[] getInts(String key) {
        return has(key) ? toInts(key, fields.get(key)) : null;
    }

    public int[][] getIntArrays(String key) {
        return has(key) ? streamItems(key, fields.get(key)).map(item -> toInts(key, item)).toArray(int[][]::new) : null;
    }

    /** A null item stands for negative infinity, which JSON lacks. */
    public double[] getDoubles(String key) {
        return !has(key) ? null : streamItems(key, fields.get(key))
                .mapToDouble(item -> item.isJsonNull() ? Double.NEGATIVE_INFINITY : toDouble(key, item)).toArray();
    }

    private static int[] toInts(String key, JsonElement value) {
        return streamItems(key, value).mapToInt(item -> toInt(key, item)).toArray();
    }

    private static int toInt(String key, JsonElement value) {
        double number = isPrimitive(value, JsonPrimitive::isNumber) ? value.getAsDouble() : Double.NaN;
        require(number == (int) number, key, value, "an int32");
        return (int) number;
    }

    private static double toDouble(String key, JsonElement value) {
        boolean isNumber = isPrimitive(value, item -> item.isNumber() || item.getAsString().matches("NaN|-?Infinity"));
        return require(isNumber, key, value, "a number").getAsDouble();
    }

    private static Stream<JsonElement> streamItems(String key, JsonElement value) {
        return require(value.isJsonArray(), key, value, "an array").getAsJsonArray().asList().stream();
    }

    private static boolean isPrimitive(JsonElement value, Predicate<JsonPrimitive> hasType) {
        return value.isJsonPrimitive() && hasType.test(value.getAsJsonPrimitive());
    }

    private static JsonElement require(boolean isValid, String key, JsonElement value, String expected) {
        if (!isValid) {
            throw new IllegalArgumentException(String.format("%s contains %.40s; expected %s", key, value, expected));
        }
        return value;
    }
}
