package ogive;

import static ogive.Applications.message;
import static ogive.Applications.numbers;
import static ogive.Applications.send;
import static ogive.Applications.sortedTexts;
import static ogive.Applications.text;

import java.util.List;
import java.util.concurrent.Callable;
import java.util.stream.Stream;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.MessageSelector;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.impl.MQAdminImpl;
import org.apache.rocketmq.client.impl.MQClientManager;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;

/** The applications about filters, queries and traces. */
@SuppressWarnings("deprecation")
final class Finding {
    private static final int BAD_SUBSCRIPTION = 23;
    private static final int NO_MESSAGE = 208;

    private Finding() {}

    static void tagFilter(Clients clients, String topic) throws Exception {
        clients.createTopic(topic, 1);
        DefaultMQProducer producer = clients.producer();
        MessageQueue queue = send(producer, message(topic, "untagged")).getMessageQueue();
        // "Aa" and "BB" have the same hash.
        for (String tag : List.of("other", "标签", "BB", "Aa")) {
            Message message = message(topic, tag);
            message.setTags(tag);
            send(producer, message);
        }
        expectFiltered(clients, topic, MessageSelector.byTag("Aa || 标签"), 5, List.of("Aa", "标签"));

        // The client filters again, so only a pull for one message shows that the broker skipped the others.
        List<MessageExt> found = clients.puller().pull(queue, "标签", 0, 1).getMsgFoundList();
        Check.equal("the first match", List.of("标签"), sortedTexts(found));
    }

    static void sqlFilter(Clients clients, String topic) throws Exception {
        clients.createTopic(topic, 1);
        DefaultMQProducer producer = clients.producer();
        send(producer, message(topic, "no properties"));
        for (int amount = 0; amount < 10; amount++) {
            Message message = message(topic, "amount " + amount);
            message.setTags(amount % 2 == 0 ? "even" : "odd");
            message.putUserProperty("amount", Integer.toString(amount));
            send(producer, message);
        }
        var selector = MessageSelector.bySql("(TAGS IN ('even') AND amount BETWEEN 3 AND 7) OR amount > 8");
        expectFiltered(clients, topic, selector, 11, List.of("amount 4", "amount 6", "amount 9"));

        var broken = MessageSelector.bySql("amount >");
        int code = failureCode(() -> Inbox.of(clients.consumer(topic + "-broken"), topic, broken));
        Check.equal("the answer to a broken expression", BAD_SUBSCRIPTION, code);
    }

    static void byKey(Clients clients, String topic) throws Exception {
        clients.createTopic(topic, 4);
        DefaultMQProducer producer = clients.producer();
        for (String keys : List.of("订单 first", "订单 second", "third")) {
            Message message = message(topic, keys);
            message.setKeys(keys);
            send(producer, message);
        }
        // The index is built in the order of the log.
        Check.eventually("the index", () -> !query(producer, topic, "third").isEmpty());
        Check.equal("a shared key", List.of("订单 first", "订单 second"), query(producer, topic, "订单"));
        Check.equal("a second key", List.of("订单 second"), query(producer, topic, "second"));
        Check.equal("an unknown key", List.of(), query(producer, topic, "unknown"));
        Check.equal("a time long ago", NO_MESSAGE, failureCode(() -> producer.queryMessage(topic, "third", 32, 0, 1)));
    }

    static void byUniqueKey(Clients clients, String topic) throws Exception {
        clients.createTopic(topic, 4);
        DefaultMQProducer producer = clients.producer();
        String id = send(producer, topic, numbers(0, 3)).get(1).getMsgId();
        // `viewMessage` would first read the key as an offset id, and dial whatever address it seems to hold.
        MQAdminImpl queries = MQClientManager.getInstance().getOrCreateMQClientInstance(producer).getMQAdminImpl();
        Check.eventually("the index", () -> failureCode(() -> queries.queryMessageByUniqKey(topic, id)) != NO_MESSAGE);
        Check.equal("the body", "0001", text(queries.queryMessageByUniqKey(topic, id)));
    }

    static void byOffsetId(Clients clients, String topic) throws Exception {
        clients.createTopic(topic, 4);
        DefaultMQProducer producer = clients.producer();
        SendResult result = send(producer, topic, numbers(0, 3)).get(1);
        MessageExt found = producer.viewMessage(topic, result.getOffsetMsgId());
        Check.equal("the body", "0001", text(found));
        Check.equal("the id", result.getMsgId(), found.getMsgId());
    }

    static void byTime(Clients clients, String topic) throws Exception {
        clients.createTopic(topic, 1);
        DefaultMQProducer producer = clients.producer();
        MessageQueue queue = send(producer, topic, numbers(0, 5)).get(0).getMessageQueue();
        List<MessageExt> stored = Reader.read(clients, topic, 5);
        for (MessageExt message : stored) {
            long offset = producer.searchOffset(queue, message.getStoreTimestamp());
            Check.equal("the offset at a message's time", message.getQueueOffset(), offset);
        }
        Check.equal("the offset long ago", 0L, producer.searchOffset(queue, 1));
        Check.equal("the first offset", 0L, producer.minOffset(queue));
        Check.equal("the next offset", 5L, producer.maxOffset(queue));
        Check.equal("the earliest time", stored.get(0).getStoreTimestamp(), producer.earliestMsgStoreTime(queue));
    }

    static void trace(Clients clients, String topic) throws Exception {
        clients.createTopic(topic, 1);
        DefaultMQProducer producer = clients.start(new DefaultMQProducer(topic, true, null));
        String id = send(producer, message(topic, "traced")).getMsgId();
        Inbox.of(clients.consumer(new DefaultMQPushConsumer(topic, true, null)), topic).expect(List.of("traced"));

        Check.eventually("traces of the send and of the consumption", () -> {
            String records = String.join("", query(producer, "RMQ_SYS_TRACE_TOPIC", id));
            return Stream.of("Pub\1", "SubBefore\1", "SubAfter\1", topic).allMatch(records::contains);
        });
    }

    private static void expectFiltered(
            Clients clients, String topic, MessageSelector selector, int total, List<String> bodies) throws Exception {
        Inbox inbox = Inbox.of(clients.consumer(topic), topic, selector);
        inbox.commit(clients, total);
        inbox.expect(bodies);
    }

    private static List<String> query(DefaultMQProducer producer, String topic, String key) throws Exception {
        try {
            return sortedTexts(producer.queryMessage(topic, key, 32, 0, Long.MAX_VALUE).getMessageList());
        } catch (MQClientException error) {
            if (error.getResponseCode() == NO_MESSAGE) {
                return List.of();
            }
            throw error;
        }
    }

    /** The response code with which a call fails, or 0. */
    private static int failureCode(Callable<?> call) throws Exception {
        try {
            call.call();
            return 0;
        } catch (MQClientException error) {
            return error.getResponseCode();
        }
    }
}
