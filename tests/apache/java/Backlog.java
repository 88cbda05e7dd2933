package ogive;

import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;

/**
 * Reads a backlog with Apache's push consumer, each pass as a new group, and prints the nanoseconds of wall and CPU
 * time from a pass's first message to its last. It ends when its input does.
 *
 * <p>Arguments: {@code NAMESRV TOPIC COUNT PASSES MESSAGES_PER_CALL}
 */
public final class Backlog {
    private static final OperatingSystemMXBean SYSTEM =
            ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);

    private Backlog() {}

    public static void main(String[] arguments) throws Exception {
        for (int pass = 0; pass < Integer.parseInt(arguments[3]); pass++) {
            var consumer = new DefaultMQPushConsumer("java-" + ProcessHandle.current().pid() + "-" + pass);
            consumer.setNamesrvAddr(arguments[0]);
            consumer.subscribe(arguments[1], "*");
            consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
            consumer.setConsumeMessageBatchMaxSize(Integer.parseInt(arguments[4]));
            read(consumer, Long.parseLong(arguments[2]));
        }
        System.in.readAllBytes();
        System.exit(0);
    }

    private static void read(DefaultMQPushConsumer consumer, long count) throws Exception {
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
        began.await();
        long start = System.nanoTime();
        long cpuStart = SYSTEM.getProcessCpuTime();
        ended.await();
        System.out.println("pass " + (System.nanoTime() - start) + " " + (SYSTEM.getProcessCpuTime() - cpuStart));
        consumer.shutdown();
    }
}
