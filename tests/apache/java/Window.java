package ogive;

import java.util.concurrent.Semaphore;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.message.Message;

/** Limits how many sends of one run are in flight, and counts their results. */
final class Window {
    private final Latencies acknowledged = new Latencies();
    private final AtomicLong failed = new AtomicLong();
    private final long started = System.nanoTime();
    private final int size;
    private final Semaphore places;

    Window(int size) {
        this.size = size;
        places = new Semaphore(size);
    }

    /** Waits for room, and returns the callback that must get the result of the send. */
    SendCallback enter() {
        places.acquireUninterruptibly();
        long start = System.nanoTime();
        return new SendCallback() {
            @Override
            public void onSuccess(SendResult result) {
                if (result.getSendStatus() == SendStatus.SEND_OK) {
                    acknowledged.recordSince(start);
                } else {
                    failed.incrementAndGet();
                }
                places.release();
            }

            @Override
            public void onException(Throwable error) {
                failed.incrementAndGet();
                places.release();
            }
        };
    }

    void sendAsync(DefaultMQProducer producer, Message message) {
        SendCallback callback = enter();
        try {
            producer.send(message, callback);
        } catch (Exception error) {
            callback.onException(error);
        }
    }

    long acknowledgedCount() {
        return acknowledged.count();
    }

    /** Waits for the last result, and returns the figures. */
    String drain() {
        places.acquireUninterruptibly(size);
        long perSecond = acknowledged.count() * 1_000_000_000 / (System.nanoTime() - started);
        return String.format("ok=%d failed=%d per_second=%d %s",
                acknowledged.count(), failed.get(), perSecond, acknowledged.figures(""));
    }
}
