package ogive;

import static java.util.Map.entry;

import java.util.Arrays;
import java.util.Map;
import java.util.concurrent.atomic.AtomicBoolean;

/** Checks on Apache's gRPC SDK. {@code tests/apache/README.md} has the calling convention. */
public final class GrpcChecks {
    private static final Map<String, Body> ALL = Map.ofEntries(
            entry("normal", GrpcSending::normal),
            entry("plain", sdk -> GrpcSending.normal(sdk.withoutTls())),
            entry("largest", GrpcSending::largest),
            entry("delay", GrpcSending::delay),
            entry("delay_recall", GrpcSending::recall),
            entry("transaction", GrpcSending::transaction),
            entry("transaction_orphans", GrpcSending::orphans),
            entry("wrong_secret", GrpcSending::wrongSecret),
            entry("no_right", GrpcSending::noRight),
            entry("filters", GrpcConsuming::filters),
            entry("fifo", GrpcConsuming::fifo),
            entry("simple_dead_letter", GrpcConsuming::simpleDeadLetter),
            entry("push_dead_letter", GrpcConsuming::pushDeadLetter),
            entry("fifo_dead_letter", GrpcConsuming::fifoDeadLetter),
            entry("fifo_crossing", GrpcConsuming::crossing),
            entry("failover", GrpcConsuming::failover));

    private GrpcChecks() {}

    public static void main(String[] arguments) throws InterruptedException {
        var failed = new AtomicBoolean();
        var threads = Arrays.stream(arguments).skip(2).map(name -> new Thread(() -> {
            try {
                ALL.get(name).run(Sdk.of(arguments[0], arguments[1] + "-" + name));
                System.out.println("passed " + name);
            } catch (Exception | AssertionError error) {
                failed.set(true);
                new AssertionError("failed " + name, error).printStackTrace();
            }
        })).toList();
        threads.forEach(Thread::start);
        for (Thread thread : threads) {
            thread.join();
        }
        // Push consumers are left open, because closing one waits 20 s for its last poll.
        Runtime.getRuntime().halt(failed.get() ? 1 : 0);
    }

    private interface Body {
        void run(Sdk sdk) throws Exception;
    }
}
