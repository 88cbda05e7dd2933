package ogive;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.PullResult;
import org.apache.rocketmq.client.consumer.PullStatus;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** Reads a whole topic with plain pulls, which need no more of a broker than that and commit nothing. */
@SuppressWarnings("deprecation")
final class Reader {
    private final DefaultMQPullConsumer consumer;
    private final Map<MessageQueue, List<MessageExt>> queues = new TreeMap<>();

    private Reader(DefaultMQPullConsumer consumer) {
        this.consumer = consumer;
    }

    /** Waits for at least {@code count} messages, and returns all there are, by queue and offset. */
    static List<MessageExt> read(Clients clients, String topic, int count) throws Exception {
        var reader = new Reader(clients.puller());
        Check.eventually(() -> count + " messages in " + topic + "; there are " + reader.messages().size(), () -> {
            if (clients.readableQueues(topic) > 0) {
                for (MessageQueue queue : reader.consumer.fetchSubscribeMessageQueues(topic)) {
                    reader.catchUp(queue);
                }
            }
            return reader.messages().size() >= count;
        });
        return reader.messages();
    }

    private List<MessageExt> messages() {
        return queues.values().stream().flatMap(List::stream).toList();
    }

    private void catchUp(MessageQueue queue) throws Exception {
        List<MessageExt> messages = queues.computeIfAbsent(queue, unused -> new ArrayList<>());
        long offset = messages.isEmpty() ? 0 : messages.get(messages.size() - 1).getQueueOffset() + 1;
        while (true) {
            PullResult result = consumer.pull(queue, "*", offset, 32, Clients.TIMEOUT_MILLIS);
            if (result.getPullStatus() == PullStatus.FOUND) {
                messages.addAll(result.getMsgFoundList());
            }
            if (result.getNextBeginOffset() <= offset) {
                return;
            }
            offset = result.getNextBeginOffset();
        }
    }
}
