package ogive;

import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageQueue;

/** A push consumer that shares a group with others, while later calls look at what it has. */
final class Member {
    private static final Map<String, Inbox> BY_GROUP = new ConcurrentHashMap<>();

    private Member() {}

    static String join(Clients clients, String topic, String group, boolean orderly) throws MQClientException {
        BY_GROUP.put(group, orderly ? joinInOrder(clients, topic, group) : Inbox.of(clients.consumer(group), topic));
        return group;
    }

    static Map<String, Object> look(String group) {
        Inbox inbox = BY_GROUP.get(group);
        return Map.of(
                "queues", inbox.queues().stream().map(MessageQueue::getQueueId).sorted().toList(),
                "bodies", inbox.messages().stream().map(Applications::text).toList());
    }

    private static Inbox joinInOrder(Clients clients, String topic, String group) throws MQClientException {
        var inbox = new Inbox(clients.consumer(group), topic, new CopyOnWriteArrayList<>());
        inbox.consumer().subscribe(topic, "*");
        inbox.consumer().registerMessageListener((MessageListenerOrderly) (messages, context) -> {
            inbox.messages().addAll(messages);
            return ConsumeOrderlyStatus.SUCCESS;
        });
        inbox.consumer().start();
        return inbox;
    }
}
