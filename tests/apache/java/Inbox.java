package ogive;

import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** A running push consumer, and what it has been given. */
@SuppressWarnings("deprecation")
record Inbox(DefaultMQPushConsumer consumer, String topic, List<MessageExt> messages) {
    static Inbox of(DefaultMQPushConsumer consumer, String topic) throws MQClientException {
        return of(consumer, topic, MessageSelector.byTag("*"));
    }

    static Inbox of(DefaultMQPushConsumer consumer, String topic, MessageSelector selector) throws MQClientException {
        var inbox = new Inbox(consumer, topic, new CopyOnWriteArrayList<>());
        consumer.subscribe(topic, selector);
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            inbox.messages.addAll(messages);
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        return inbox;
    }

    /** The queues of the topic that are this consumer's share. */
    List<MessageQueue> queues() {
        return consumer.getDefaultMQPushConsumerImpl().getRebalanceImpl().getProcessQueueTable().keySet().stream()
                .filter(queue -> queue.getTopic().equals(topic))
                .toList();
    }

    /** Commits without the usual pause, until the offsets that the broker holds add up to {@code total}. */
    void commit(Clients clients, long total) throws Exception {
        Check.eventually("a commit of " + total + " messages", () -> {
            consumer.getDefaultMQPushConsumerImpl().persistConsumerOffset();
            return clients.committed(consumer.getConsumerGroup(), topic) == total;
        });
    }

    /** Waits for as many messages as there are bodies, which are sorted, and compares them. */
    void expect(List<String> bodies) throws Exception {
        Check.eventually(
                () -> bodies + "; got " + Applications.sortedTexts(messages), () -> messages.size() >= bodies.size());
        Check.equal("the bodies", bodies, Applications.sortedTexts(messages));
    }
}
