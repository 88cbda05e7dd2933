package ogive;

import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;
import java.util.Random;
import java.util.concurrent.Semaphore;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.AtomicLongArray;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;

/**
 * Load from Apache's producer on its default settings. The JVM needs about 15 s to warm up.
 *
 * <p>Arguments: {@code NAMESRV TOPIC sync|async IN_FLIGHT BYTES WARM_S RUN_S}
 */
public final class Load {
    private final DefaultMQProducer producer = new DefaultMQProducer("load");
    private final AtomicLong succeeded = new AtomicLong();
    private final AtomicLong failed = new AtomicLong();
    /** Sends by their latency in microseconds. The last slot also takes all slower ones. */
    private final AtomicLongArray latencies = new AtomicLongArray(200_000);
    private final String topic;
    private final byte[] body;
    private volatile boolean counting;

    private Load(String topic, int size) {
        this.topic = topic;
        body = new byte[size];
        new Random(1).nextBytes(body);
    }

    public static void main(String[] arguments) throws Exception {
        if (arguments.length != 7 || !arguments[2].matches("a?sync")) {
            System.err.println("usage: NAMESRV TOPIC sync|async IN_FLIGHT BYTES WARM_S RUN_S");
            System.exit(2);
        }
        // The producer's threads would keep the JVM alive after a failure.
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.exit(1);
        });
        var load = new Load(arguments[1], Integer.parseInt(arguments[4]));
        load.start(arguments[0], "sync".equals(arguments[2]), Integer.parseInt(arguments[3]));
        TimeUnit.SECONDS.sleep(Integer.parseInt(arguments[5]));
        load.measure(Integer.parseInt(arguments[6]));
        System.exit(0);
    }

    private void start(String namesrv, boolean sync, int inFlight) throws Exception {
        producer.setNamesrvAddr(namesrv);
        producer.start();
        producer.send(new Message(topic, body), 20_000);
        if (sync) {
            for (int thread = 0; thread < inFlight; thread++) {
                new Thread(this::sendSync).start();
            }
        } else {
            new Thread(() -> sendAsync(new Semaphore(inFlight))).start();
        }
    }

    private void measure(int seconds) throws InterruptedException {
        var system = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
        long cpuStart = system.getProcessCpuTime();
        counting = true;
        System.out.println("counting");
        TimeUnit.SECONDS.sleep(seconds);
        counting = false;
        double cpuMicros = (system.getProcessCpuTime() - cpuStart) / 1000.0;
        long count = succeeded.get();
        System.out.printf(
                "ok=%d failed=%d per_s=%d p50_us=%d p99_us=%d client_cpu_us=%.1f%n",
                count, failed.get(), count / seconds, quantile(0.5), quantile(0.99), cpuMicros / Math.max(1, count));
    }

    private void sendSync() {
        while (true) {
            long start = System.nanoTime();
            try {
                record(start, producer.send(new Message(topic, "tag", body)).getSendStatus() == SendStatus.SEND_OK);
            } catch (Exception error) {
                record(start, false);
            }
        }
    }

    private void sendAsync(Semaphore window) {
        while (true) {
            window.acquireUninterruptibly();
            long start = System.nanoTime();
            var callback = new SendCallback() {
                @Override
                public void onSuccess(SendResult result) {
                    record(start, result.getSendStatus() == SendStatus.SEND_OK);
                    window.release();
                }

                @Override
                public void onException(Throwable error) {
                    record(start, false);
                    window.release();
                }
            };
            try {
                producer.send(new Message(topic, "tag", body), callback);
            } catch (Exception error) {
                callback.onException(error);
            }
        }
    }

    private void record(long startNanos, boolean success) {
        if (counting && success) {
            succeeded.incrementAndGet();
            latencies.incrementAndGet((int) Math.min((System.nanoTime() - startNanos) / 1000, latencies.length() - 1));
        } else if (counting) {
            failed.incrementAndGet();
        }
    }

    private int quantile(double share) {
        long seen = 0;
        for (int micros = 0; micros < latencies.length(); micros++) {
            seen += latencies.get(micros);
            if (seen >= share * succeeded.get()) {
                return micros;
            }
        }
        return latencies.length();
    }
}
