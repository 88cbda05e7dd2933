package ogive;

import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;

/**
 * Reads a backlog with Apache's push consumer, each pass as a new group. A run makes passes until its seconds are over,
 * and gives the rate of the last one, from its first message to its last.
 */
public final class Backlog {
    private Backlog() {}

    public static void main(String[] arguments) throws Exception {
        Runs.begin(arguments, "NAMESRV TOPIC COUNT MESSAGES_PER_CALL");
        Runs.each(arguments, 4, seconds -> {
            long end = System.nanoTime() + TimeUnit.SECONDS.toNanos(seconds);
            long perSecond;
            do {
                var consumer = new DefaultMQPushConsumer("java-" + System.nanoTime());
                consumer.setNamesrvAddr(arguments[0]);
                consumer.subscribe(arguments[1], "*");
                consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
                consumer.setConsumeMessageBatchMaxSize(Integer.parseInt(arguments[3]));
                perSecond = read(consumer, Long.parseLong(arguments[2]));
            } while (System.nanoTime() < end);
            return "per_second=" + perSecond;
        });
    }

    private static long read(DefaultMQPushConsumer consumer, long count) throws Exception {
        var seen = new AtomicLong();
        var began = new CountDownLatch(1);
        var ended = new CountDownLatch(1);
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            began.countDown();
            if (seen.addAndGet(messages.size()) >= count) {
                ended.countDown();
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        await(began);
        long start = System.nanoTime();
        await(ended);
        long perSecond = count * TimeUnit.SECONDS.toNanos(1) / (System.nanoTime() - start);
        consumer.shutdown();
        return perSecond;
    }

    private static void await(CountDownLatch latch) throws InterruptedException {
        if (!latch.await(2, TimeUnit.MINUTES)) {
            throw new IllegalStateException("the backlog has not come whole within two minutes");
        }
    }
}
