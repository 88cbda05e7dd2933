package ogive;

import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicLongArray;

/** The latencies of one run, which any thread may add to. */
final class Latencies {
    /** Counts by microseconds. The last slot also takes all that are slower. */
    private final AtomicLongArray slots = new AtomicLongArray(1_000_000);
    private final AtomicLong count = new AtomicLong();

    void recordSince(long startNanos) {
        slots.incrementAndGet((int) Math.min((System.nanoTime() - startNanos) / 1000, slots.length() - 1));
        count.incrementAndGet();
    }

    long count() {
        return count.get();
    }

    /** The quantiles, with the keys of {@code ogive bench}. */
    String figures(String prefix) {
        return String.format("%1$sp50_us=%2$d %1$sp99_us=%3$d %1$sp999_us=%4$d",
                prefix, quantile(0.5), quantile(0.99), quantile(0.999));
    }

    private int quantile(double share) {
        long seen = 0;
        for (int micros = 0; micros < slots.length(); micros++) {
            seen += slots.get(micros);
            if (seen >= share * count()) {
                return micros;
            }
        }
        return slots.length();
    }
}
