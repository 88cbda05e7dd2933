package ogive;

import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.AllocateMessageQueueStrategy;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragelyByCircle;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueConsistentHash;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageQueue;

/** A push consumer that shares a group with others, while later calls look at what it has. */
final class Member {
    private static final Map<String, Inbox> BY_GROUP = new ConcurrentHashMap<>();

    private Member() {}

    static String join(Clients clients, String topic, String group, boolean orderly, String allocation)
            throws MQClientException, ReflectiveOperationException {
        var consumer = clients.consumer(group);
        consumer.setAllocateMessageQueueStrategy(strategy(allocation));
        if ("by the broker".equals(allocation)) {
            // This file is also compiled against 4.9, which has no such method.
            DefaultMQPushConsumer.class.getMethod("setClientRebalance", boolean.class).invoke(consumer, false);
        }
        BY_GROUP.put(group, orderly ? joinInOrder(consumer, topic) : Inbox.of(consumer, topic));
        return group;
    }

    static Map<String, Object> look(String group) {
        Inbox inbox = BY_GROUP.get(group);
        return Map.of(
                "queues", inbox.queues().stream().map(MessageQueue::getQueueId).sorted().toList(),
                "bodies", inbox.messages().stream().map(Applications::text).toList());
    }

    private static AllocateMessageQueueStrategy strategy(String name) {
        return switch (name) {
            case "average", "by the broker" -> new AllocateMessageQueueAveragely();
            case "circle" -> new AllocateMessageQueueAveragelyByCircle();
            case "consistent hash" -> new AllocateMessageQueueConsistentHash();
            case "first takes three" -> new FirstTakesThree();
            default -> throw new IllegalArgumentException("no allocation is called " + name);
        };
    }

    /** A user's own rule, for a group of two. */
    private static final class FirstTakesThree implements AllocateMessageQueueStrategy {
        @Override
        public List<MessageQueue> allocate(String group, String me, List<MessageQueue> queues, List<String> members) {
            return queues.stream().filter(queue -> queue.getQueueId() < 3 == (members.indexOf(me) == 0)).toList();
        }

        @Override
        public String getName() {
            return "FIRST_TAKES_THREE";
        }
    }

    private static Inbox joinInOrder(DefaultMQPushConsumer consumer, String topic) throws MQClientException {
        var inbox = new Inbox(consumer, topic, new CopyOnWriteArrayList<>());
        inbox.consumer().subscribe(topic, "*");
        inbox.consumer().registerMessageListener((MessageListenerOrderly) (messages, context) -> {
            inbox.messages().addAll(messages);
            return ConsumeOrderlyStatus.SUCCESS;
        });
        inbox.consumer().start();
        return inbox;
    }
}
