package ogive;

import java.util.Random;
import java.util.concurrent.Callable;
import java.util.concurrent.TimeUnit;
import java.util.function.Consumer;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.message.Message;

/**
 * Load from one thread through Apache's producer, on its default settings. The JVM needs about 15 s to warm up.
 *
 * <p>The modes {@code sync} and {@code ordered} block on each send, so they have one in flight. That is the only way in
 * which this producer keeps an order. The mode {@code batch} needs a client of 5.x, and takes other limits than those
 * of {@code ogive bench --batch} from the properties {@code batchBytes} and {@code batchDelayMs}.
 */
public final class Load {
    private static final long BATCH_BYTES = Long.getLong("batchBytes", 128 << 10);
    private static final int BATCH_DELAY_MS = Integer.getInteger("batchDelayMs", 1);

    private final DefaultMQProducer producer = new DefaultMQProducer("load");
    private final String topic;
    private final byte[] body;

    private Load(String topic, int size) {
        this.topic = topic;
        body = new byte[size];
        new Random(1).nextBytes(body);
    }

    public static void main(String[] arguments) throws Exception {
        Runs.begin(arguments, "NAMESRV TOPIC sync|ordered|async|batch IN_FLIGHT BYTES");
        var load = new Load(arguments[1], Integer.parseInt(arguments[4]));
        Consumer<Window> send = load.start(arguments[0], arguments[2]);
        Runs.each(arguments, 5, seconds -> load.run(send, Integer.parseInt(arguments[3]), seconds));
    }

    /** Returns how to make one send in this mode. */
    private Consumer<Window> start(String namesrv, String mode) throws Exception {
        producer.setNamesrvAddr(namesrv);
        producer.start();
        if ("batch".equals(mode)) {
            // By reflection, because this file is also compiled against 4.9.
            DefaultMQProducer.class.getMethod("setAutoBatch", boolean.class).invoke(producer, true);
            DefaultMQProducer.class.getMethod("batchMaxBytes", long.class).invoke(producer, BATCH_BYTES);
            DefaultMQProducer.class.getMethod("batchMaxDelayMs", int.class).invoke(producer, BATCH_DELAY_MS);
        }
        var selector = new SelectMessageQueueByHash();
        return switch (mode) {
            case "sync" -> window -> block(window, () -> producer.send(message()));
            case "ordered" -> window -> block(window, () -> producer.send(message(), selector, "key"));
            case "async", "batch" -> window -> window.sendAsync(producer, message());
            default -> throw new IllegalArgumentException("there is no mode " + mode);
        };
    }

    private String run(Consumer<Window> send, int inFlight, int seconds) throws Exception {
        // Finding the route and connecting are not part of the load.
        producer.send(message(), 20_000);
        var window = new Window(inFlight);
        long end = System.nanoTime() + TimeUnit.SECONDS.toNanos(seconds);
        while (System.nanoTime() < end) {
            send.accept(window);
        }
        return window.drain();
    }

    private Message message() {
        return new Message(topic, "tag", body);
    }

    private static void block(Window window, Callable<SendResult> send) {
        SendCallback callback = window.enter();
        try {
            callback.onSuccess(send.call());
        } catch (Exception error) {
            callback.onException(error);
        }
    }
}
