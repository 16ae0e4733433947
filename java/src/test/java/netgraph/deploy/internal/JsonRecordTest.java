package netgraph.deploy.internal;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.util.Collections;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;

class JsonRecordTest {
    @ParameterizedTest
    @CsvSource(delimiter = '|', value = {
        "{\"ids\": [1, 2 | invalid JSON: End of input at column 14 path $.ids[2]",
        "{\"ids\": [1 2]} | invalid JSON: Unterminated array at column 13 path $.ids[1]",
        "{} {} | invalid JSON: Unexpected text at column 5 path $",
        "[1] | expected a JSON object",
        "{\"ids\": 1} | ids contains 1; expected an array",
        "{\"ids\": [\"1\"]} | ids contains \"1\"; expected an int32",
        "{\"ids\": [1.5]} | ids contains 1.5; expected an int32",
        "{\"ids\": [1,]} | ids contains null; expected an int32",
        "{\"ids\": [2147483648]} | ids contains 2147483648; expected an int32",
    })
    void errorNamesTheCause(String text, String expectedMessage) {
        assertEquals(expectedMessage,
                assertThrows(IllegalArgumentException.class, () -> JsonRecord.parse(text).getInts("ids")).getMessage());
    }

    @Test
    void deepNestingIsRejectedWithoutAStackOverflow() {
        assertThrows(IllegalArgumentException.class,
                () -> JsonRecord.parse(String.join("", Collections.nCopies(99_999, "["))));
    }

    @Test
    void nullFieldIsAbsent() {
        JsonRecord record = JsonRecord.parse("\uFEFF{\"options\": null, \"graph_type\": null}\r\n");
        assertNull(record.getIntArrays("options"));
        assertNull(record.getBoolean("searcher_decides"));
        assertEquals(-1, record.getInt("graph_type", -1));
    }

    @Test
    void nullAndPythonsInfinityAreLeafScores() {
        assertArrayEquals(new double[] {Double.NEGATIVE_INFINITY, Double.NEGATIVE_INFINITY, 1},
                JsonRecord.parse("{\"target\": [null, -Infinity, 1]}").getDoubles("target"));
    }
}
