package ogive;

import java.nio.ByteBuffer;
import java.util.Random;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.Message;

/**
 * Sends at a fixed rate through Apache's producer, and times each message from when its send was due until Apache's
 * push consumer has it. Both have their default settings.
 */
public final class Delivery {
    private static final long SECOND_NANOS = TimeUnit.SECONDS.toNanos(1);
    private static final int MAX_WAIT_SECONDS = 60;

    private final DefaultMQProducer producer = new DefaultMQProducer("delivery");
    private final String topic;
    private final int rate;
    private final int inFlight;
    private final byte[] body;
    private volatile Phase phase = new Phase();

    /** Each body begins with the id of its phase and the time at which it was due. */
    private record Phase(long id, Latencies delivered) {
        Phase() {
            this(new Random().nextLong(), new Latencies());
        }
    }

    private Delivery(String[] arguments) {
        producer.setNamesrvAddr(arguments[0]);
        topic = arguments[1];
        rate = Integer.parseInt(arguments[2]);
        inFlight = Integer.parseInt(arguments[3]);
        body = new byte[Integer.parseInt(arguments[4])];
        new Random(1).nextBytes(body);
    }

    public static void main(String[] arguments) throws Exception {
        Runs.begin(arguments, "NAMESRV TOPIC RATE IN_FLIGHT BYTES");
        var delivery = new Delivery(arguments);
        delivery.producer.start();
        Runs.each(arguments, 5, delivery::run);
    }

    /** Each run has a new consumer, since one backs off for seconds if its broker is frozen between runs. */
    private String run(int seconds) throws Exception {
        producer.send(new Message(topic, "tag", body), 20_000);
        var consumer = new DefaultMQPushConsumer("delivery");
        consumer.setNamesrvAddr(producer.getNamesrvAddr());
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            messages.forEach(message -> record(ByteBuffer.wrap(message.getBody())));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        // Once these have come, the consumer pulls every queue.
        sendAndWait(1);
        String figures = sendAndWait(seconds);
        consumer.shutdown();
        return figures;
    }

    private void record(ByteBuffer stamped) {
        Phase current = phase;
        if (stamped.getLong() == current.id()) {
            current.delivered().recordSince(stamped.getLong());
        }
    }

    private String sendAndWait(int seconds) throws InterruptedException {
        phase = new Phase();
        var window = new Window(inFlight);
        long start = System.nanoTime();
        for (long number = 1; number <= (long) seconds * rate; number++) {
            long due = start + number * SECOND_NANOS / rate;
            byte[] stamped = ByteBuffer.wrap(body.clone()).putLong(phase.id()).putLong(due).array();
            while (System.nanoTime() < due) {
                LockSupport.parkNanos(due - System.nanoTime());
            }
            window.sendAsync(producer, new Message(topic, "tag", stamped));
        }
        String sends = window.drain();

        long deadline = System.nanoTime() + MAX_WAIT_SECONDS * SECOND_NANOS;
        while (phase.delivered().count() < window.acknowledgedCount()) {
            if (System.nanoTime() > deadline) {
                throw new IllegalStateException("messages are still missing after " + MAX_WAIT_SECONDS + " s");
            }
            TimeUnit.MILLISECONDS.sleep(10);
        }
        return sends + " " + phase.delivered().figures("delivery_");
    }
}
