package ogive;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.Collection;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.UUID;
import java.util.stream.IntStream;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.common.MQVersion;
import org.apache.rocketmq.common.message.Message;

/**
 * Small applications on the stock client that must work on any broker with the settings of tests/apache/broker.conf.
 *
 * <p>Each gets a name that nobody has used, for its topic and its group, so all can run at once.
 */
final class Applications {
    static final Map<String, Application> ALL = new TreeMap<>();

    private static final int FIRST_VERSION_WITH_TIMERS = 413;

    static {
        ALL.put("sync_send", Sending::sync);
        ALL.put("async_send", Sending::async);
        ALL.put("oneway_send", Sending::oneway);
        ALL.put("batch_send", Sending::batch);
        ALL.put("batch_ids", Sending::batchIds);
        ALL.put("vip_send", Sending::vip);
        ALL.put("delayed_send", Sending::delayed);
        if (MQVersion.CURRENT_VERSION >= FIRST_VERSION_WITH_TIMERS) {
            ALL.put("timer_send", Sending::timer);
        }
        ALL.put("transactions", Sending::transactions);
        ALL.put("request_reply", Sending::requestReply);
        ALL.put("push_consumer", Consuming::push);
        ALL.put("ordered", Consuming::ordered);
        ALL.put("broadcast", Consuming::broadcast);
        ALL.put("lite_pull", Consuming::litePull);
        ALL.put("shared_group", Consuming::sharedGroup);
        ALL.put("dead_letter", Consuming::deadLetter);
        ALL.put("offset_reset", Consuming::offsetReset);
        ALL.put("tag_filter", Finding::tagFilter);
        ALL.put("sql92_filter", Finding::sqlFilter);
        ALL.put("query_by_key", Finding::byKey);
        ALL.put("query_by_unique_key", Finding::byUniqueKey);
        ALL.put("query_by_offset_id", Finding::byOffsetId);
        ALL.put("query_by_time", Finding::byTime);
        ALL.put("trace", Finding::trace);
    }

    private Applications() {}

    /** Throws unless the broker did what it should. */
    @FunctionalInterface
    interface Application {
        void run(Clients clients, String name) throws Exception;
    }

    /** Returns the name that the application was given. */
    static String run(Clients clients, String application) throws Exception {
        Check.that(application + " is one of " + ALL.keySet(), ALL.containsKey(application));
        String name = application + "-" + UUID.randomUUID();
        ALL.get(application).run(clients, name);
        return name;
    }

    static Message message(String topic, String body) {
        return new Message(topic, body.getBytes(UTF_8));
    }

    static String text(Message message) {
        return new String(message.getBody(), UTF_8);
    }

    static List<String> sortedTexts(Collection<? extends Message> messages) {
        return messages.stream().map(Applications::text).sorted().toList();
    }

    /** Bodies that sort as their numbers do, from {@code first} up to but not including {@code end}. */
    static List<String> numbers(int first, int end) {
        return IntStream.range(first, end).mapToObj("%04d"::formatted).toList();
    }

    static SendResult send(DefaultMQProducer producer, Message message) throws Exception {
        SendResult result = producer.send(message);
        Check.equal("the status", SendStatus.SEND_OK, result.getSendStatus());
        return result;
    }

    static List<SendResult> send(DefaultMQProducer producer, String topic, List<String> bodies) throws Exception {
        List<SendResult> results = new ArrayList<>();
        for (String body : bodies) {
            results.add(send(producer, message(topic, body)));
            // No two share a store time, so a search by time has one answer.
            Thread.sleep(2);
        }
        return results;
    }
}
