package ogive;

import static ogive.Applications.message;
import static ogive.Applications.numbers;
import static ogive.Applications.send;
import static ogive.Applications.sortedTexts;
import static ogive.Applications.text;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Collectors;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.SendStatus;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageExt;

/** The applications about producers. Where they do not create their topic, the broker must. */
final class Sending {
    private Sending() {}

    static void sync(Clients clients, String topic) throws Exception {
        Message text = message(topic, "火箭 🚀");
        text.setTags("étiquette");
        text.setKeys(List.of("a", "键"));
        text.setFlag(7);
        text.putUserProperty("颜色", "\"红\" \\ 🚀");
        byte[] large = new byte[1 << 20];
        new Random(1).nextBytes(large);

        DefaultMQProducer producer = clients.producer();
        List<SendResult> results = List.of(send(producer, text), send(producer, new Message(topic, large)));

        List<MessageExt> stored = readBack(clients, topic, results);
        MessageExt first = stored.get(0);
        Check.equal("the topic", topic, first.getTopic());
        Check.equal("the body", text(text), text(first));
        Check.equal("the tag", "étiquette", first.getTags());
        Check.equal("the keys", "a 键", first.getKeys());
        Check.equal("the flag", 7, first.getFlag());
        Check.equal("the property", text.getProperty("颜色"), first.getProperty("颜色"));
        Check.equal("the cluster", "DefaultCluster", first.getProperty("CLUSTER"));
        Check.equal("the producer's address", "127.0.0.1", first.getBornHostString());
        Check.that("it was stored after it was born", first.getBornTimestamp() <= first.getStoreTimestamp());
        Check.that("the large body is the same", Arrays.equals(large, stored.get(1).getBody()));
        Check.equal("the queues of a topic made by a send", 4, clients.readableQueues(topic));
    }

    static void async(Clients clients, String topic) throws Exception {
        clients.createTopic(topic, 4);
        DefaultMQProducer producer = clients.producer();
        List<String> bodies = numbers(0, 200);
        List<Sender.Outcome> outcomes = new ArrayList<>();
        for (String body : bodies) {
            var outcome = new Sender.Outcome();
            producer.send(message(topic, body), outcome);
            outcomes.add(outcome);
        }
        List<SendResult> results = outcomes.stream().map(Sender.Outcome::join).toList();
        Check.equal("the bodies", bodies, readBack(clients, topic, results).stream().map(Applications::text).toList());
    }

    static void oneway(Clients clients, String topic) throws Exception {
        clients.createTopic(topic, 4);
        DefaultMQProducer producer = clients.producer();
        for (String body : numbers(0, 20)) {
            producer.sendOneway(message(topic, body));
        }
        Check.equal("the bodies", numbers(0, 20), sortedTexts(Reader.read(clients, topic, 20)));
    }

    static void batch(Clients clients, String topic) throws Exception {
        List<Message> batch = numbers(0, 3).stream().map(body -> message(topic, body)).toList();
        batch.forEach(message -> message.setTags("tag-" + text(message)));
        SendResult result = clients.producer().send(batch);

        List<MessageExt> stored = Reader.read(clients, topic, 3);
        Check.equal("the bodies", numbers(0, 3), stored.stream().map(Applications::text).toList());
        Check.equal("the first offset", 0L, result.getQueueOffset());
        for (int index = 0; index < 3; index++) {
            var message = (MessageClientExt) stored.get(index);
            Check.equal("the tag", "tag-" + text(message), message.getTags());
            Check.equal("the offset id", result.getOffsetMsgId().split(",")[index], message.getOffsetMsgId());
            Check.equal("the queue", result.getMessageQueue().getQueueId(), message.getQueueId());
            Check.equal("the offset", (long) index, message.getQueueOffset());
        }
    }

    static void batchIds(Clients clients, String topic) throws Exception {
        SendResult result = clients.producer().send(List.of(message(topic, "first"), message(topic, "second")));
        List<String> stored = Reader.read(clients, topic, 2).stream().map(MessageExt::getMsgId).toList();
        Check.equal("the ids", List.of(result.getMsgId().split(",")), stored);
        Check.that("the ids differ", !stored.get(0).equals(stored.get(1)));
    }

    @SuppressWarnings("deprecation")
    static void vip(Clients clients, String topic) throws Exception {
        var producer = new DefaultMQProducer(topic);
        producer.setSendMessageWithVIPChannel(true);
        SendResult result = send(clients.start(producer), message(topic, "by the side door"));
        Check.equal("the bodies", List.of("by the side door"), sortedTexts(Reader.read(clients, topic, 1)));
        Check.equal("the offset", 0L, result.getQueueOffset());
    }

    static void delayed(Clients clients, String topic) throws Exception {
        expectDelay(clients, topic, "DELAY", "2", 3_000);
    }

    static void timer(Clients clients, String topic) throws Exception {
        // Apache rounds the time down to a second.
        expectDelay(clients, topic, "TIMER_DELAY_MS", "4000", 3_000);
    }

    static void transactions(Clients clients, String topic) throws Exception {
        clients.createTopic(topic, 1);
        // Long enough to be compressed.
        String late = "late commit " + "x".repeat(8_192);
        var database = new Database();
        var producer = new TransactionMQProducer(topic);
        producer.setTransactionListener(database);
        clients.start(producer);

        database.decisions.put("rollback", LocalTransactionState.ROLLBACK_MESSAGE);
        database.decisions.put("commit", LocalTransactionState.COMMIT_MESSAGE);
        for (String body : List.of("rollback", "commit", "late rollback", late)) {
            SendResult result = producer.sendMessageInTransaction(message(topic, body), null);
            Check.equal("the status", SendStatus.SEND_OK, result.getSendStatus());
        }
        Check.eventually("check-backs", () -> database.checked.containsAll(List.of("late rollback", late)));
        Check.equal("what is visible before the decision", Set.of("commit"), visible(clients, topic));

        database.decisions.put("late rollback", LocalTransactionState.ROLLBACK_MESSAGE);
        database.decisions.put(late, LocalTransactionState.COMMIT_MESSAGE);
        Check.eventually("the late commit", () -> visible(clients, topic).contains(late));

        // Its check-back comes rounds after those of the others.
        producer.sendMessageInTransaction(message(topic, "last"), null);
        database.decisions.put("last", LocalTransactionState.COMMIT_MESSAGE);
        Check.eventually("the last commit", () -> visible(clients, topic).contains("last"));
        Check.equal("what is visible at the end", Set.of("commit", late, "last"), visible(clients, topic));
    }

    static void requestReply(Clients clients, String topic) throws Exception {
        Sender.respond(clients, topic);
        for (String body : List.of("ping", "火箭")) {
            Message reply = Sender.request(clients, message(topic, body));
            Check.equal("the reply", "re: " + body, text(reply));
            Check.that("the broker has timed the reply", reply.getProperty("PUSH_REPLY_TIME") != null);
        }
    }

    /** Checks that the topic holds just these messages, each where its result says, and returns them in that order. */
    private static List<MessageExt> readBack(Clients clients, String topic, List<SendResult> results) throws Exception {
        List<MessageExt> stored = Reader.read(clients, topic, results.size());
        Check.equal("the number of messages", results.size(), stored.size());
        Map<String, MessageExt> byId = stored.stream().collect(Collectors.toMap(MessageExt::getMsgId, each -> each));
        for (SendResult result : results) {
            var message = (MessageClientExt) byId.get(result.getMsgId());
            Check.that(result.getMsgId() + " is stored", message != null);
            Check.equal("the status", SendStatus.SEND_OK, result.getSendStatus());
            Check.equal("the queue", result.getMessageQueue().getQueueId(), message.getQueueId());
            Check.equal("the offset", result.getQueueOffset(), message.getQueueOffset());
            Check.equal("the offset id", result.getOffsetMsgId(), message.getOffsetMsgId());
        }
        return results.stream().map(result -> byId.get(result.getMsgId())).toList();
    }

    private static void expectDelay(Clients clients, String topic, String property, String value, long millis)
            throws Exception {
        clients.createTopic(topic, 4);
        Message message = message(topic, "later");
        message.setTags("tag");
        MessageAccessor.putProperty(message, property, value);
        SendResult result = send(clients.producer(), message);

        List<MessageExt> stored = Reader.read(clients, topic, 1);
        Check.equal("the bodies", List.of("later"), sortedTexts(stored));
        MessageExt delivered = stored.get(0);
        long waited = delivered.getStoreTimestamp() - delivered.getBornTimestamp();
        Check.that("it waited " + millis + " ms, not just " + waited, waited >= millis);
        Check.equal("the id", result.getMsgId(), delivered.getMsgId());
        Check.equal("the tag", "tag", delivered.getTags());
        Check.equal("the queue", result.getMessageQueue().getQueueId(), delivered.getQueueId());
    }

    /** A set, because Apache's broker delivers twice when a slow answer meets the next check-back. */
    private static Set<String> visible(Clients clients, String topic) throws Exception {
        return Set.copyOf(sortedTexts(Reader.read(clients, topic, 1)));
    }

    /** Local transactions, by the body of their message. One without a decision is still open. */
    private static final class Database implements TransactionListener {
        final Map<String, LocalTransactionState> decisions = new ConcurrentHashMap<>();
        final Set<String> checked = ConcurrentHashMap.newKeySet();

        @Override
        public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
            return decisions.getOrDefault(text(message), LocalTransactionState.UNKNOW);
        }

        @Override
        public LocalTransactionState checkLocalTransaction(MessageExt message) {
            checked.add(text(message));
            return executeLocalTransaction(message, null);
        }
    }
}
