package ogive;

import java.time.Duration;
import java.util.Objects;
import java.util.concurrent.Callable;
import java.util.function.Supplier;

/** Assertions. */
final class Check {
    private static final Duration PATIENCE = Duration.ofSeconds(60);

    private Check() {}

    static void that(String claim, boolean holds) {
        if (!holds) {
            throw new AssertionError("not true: " + claim);
        }
    }

    static void equal(String what, Object expected, Object actual) {
        if (!Objects.equals(expected, actual)) {
            throw new AssertionError(what + ": expected " + expected + ", got " + actual);
        }
    }

    static void eventually(String what, Callable<Boolean> condition) throws Exception {
        eventually(() -> what, condition);
    }

    /** Waits for a condition. The description is made at the end, so it can say how far things got. */
    static void eventually(Supplier<String> what, Callable<Boolean> condition) throws Exception {
        long start = System.nanoTime();
        while (!condition.call()) {
            if (System.nanoTime() - start > PATIENCE.toNanos()) {
                throw new AssertionError("waited " + PATIENCE.toSeconds() + " s for " + what.get());
            }
            Thread.sleep(100);
        }
    }
}
