package ogive;

import static ogive.Applications.message;
import static ogive.Applications.numbers;
import static ogive.Applications.send;
import static ogive.Applications.sortedTexts;
import static ogive.Applications.text;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.atomic.AtomicBoolean;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.consumer.DefaultLitePullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.common.message.MessageQueue;
import org.apache.rocketmq.remoting.RPCHook;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** The applications about consumers. Each group has the name of its topic. */
final class Consuming {
    private Consuming() {}

    static void push(Clients clients, String topic) throws Exception {
        clients.createTopic(topic, 4);
        DefaultMQProducer producer = clients.producer();
        send(producer, topic, numbers(0, 10));
        Inbox first = Inbox.of(clients.consumer(topic), topic);
        first.expect(numbers(0, 10));
        // These meet pulls that are waiting.
        send(producer, topic, numbers(10, 20));
        first.expect(numbers(0, 20));
        first.commit(clients, 20);
        first.consumer().shutdown();

        send(producer, topic, numbers(20, 30));
        Inbox.of(clients.consumer(topic), topic).expect(numbers(20, 30));
    }

    static void ordered(Clients clients, String topic) throws Exception {
        clients.createTopic(topic, 4);
        DefaultMQProducer producer = clients.producer();
        List<String> keys = List.of("a", "b", "c", "d", "e");
        for (String body : numbers(0, 10)) {
            for (String key : keys) {
                Message message = message(topic, body);
                message.setKeys(key);
                producer.send(message, new SelectMessageQueueByHash(), key);
            }
        }

        Map<String, List<String>> done = new ConcurrentHashMap<>();
        keys.forEach(key -> done.put(key, new CopyOnWriteArrayList<>()));
        var failed = new AtomicBoolean();
        DefaultMQPushConsumer consumer = clients.consumer(topic);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerOrderly) (messages, context) -> {
            if ("0005".equals(text(messages.get(0))) && !failed.getAndSet(true)) {
                return ConsumeOrderlyStatus.SUSPEND_CURRENT_QUEUE_A_MOMENT;
            }
            done.get(messages.get(0).getKeys()).add(text(messages.get(0)));
            return ConsumeOrderlyStatus.SUCCESS;
        });
        consumer.start();
        Check.eventually(() -> "all; got " + done, () -> done.values().stream().allMatch(each -> each.size() >= 10));
        done.forEach((key, bodies) -> Check.equal("the bodies of key " + key, numbers(0, 10), bodies));
    }

    static void broadcast(Clients clients, String topic) throws Exception {
        clients.createTopic(topic, 4);
        List<Inbox> members = new ArrayList<>();
        for (int member = 0; member < 2; member++) {
            DefaultMQPushConsumer consumer = clients.consumer(topic);
            // The enum is in another package in each version.
            consumer.setMessageModel(Enum.valueOf(consumer.getMessageModel().getDeclaringClass(), "BROADCASTING"));
            members.add(Inbox.of(consumer, topic));
        }
        send(clients.producer(), topic, numbers(0, 12));
        for (Inbox member : members) {
            member.expect(numbers(0, 12));
        }
    }

    @SuppressWarnings("deprecation")
    static void litePull(Clients clients, String topic) throws Exception {
        clients.createTopic(topic, 1);
        send(clients.producer(), topic, numbers(0, 25));

        DefaultLitePullConsumer subscriber = litePullConsumer(clients, topic);
        subscriber.subscribe(topic, "*");
        subscriber.start();
        Check.equal("the bodies", numbers(0, 25), poll(subscriber, 25));
        subscriber.commitSync();
        subscriber.shutdown();
        Check.eventually("the commit", () -> clients.committed(topic, topic) == 25);

        DefaultLitePullConsumer seeker = litePullConsumer(clients, topic);
        seeker.start();
        List<MessageQueue> queues = List.copyOf(seeker.fetchMessageQueues(topic));
        Check.equal("the committed offset", 25L, seeker.committed(queues.get(0)));
        seeker.assign(queues);
        seeker.seek(queues.get(0), 20);
        Check.equal("the bodies after a seek", numbers(20, 25), poll(seeker, 5));
    }

    static void sharedGroup(Clients clients, String topic) throws Exception {
        clients.createTopic(topic, 4);
        var notices = new Notices();
        var consumer = new DefaultMQPushConsumer(topic, notices, new AllocateMessageQueueAveragely());
        Inbox first = Inbox.of(clients.consumer(consumer), topic);
        Check.eventually("one member to take every queue", () -> first.queues().size() == 4);

        // Members also look on their own every 20 s, so the shares alone do not show that the broker told them.
        int beforeJoining = notices.count.get();
        Inbox second = Inbox.of(clients.consumer(topic), topic);
        Check.eventually("the notice of a new member", () -> notices.count.get() > beforeJoining);
        Check.eventually("two queues each", () -> first.queues().size() == 2 && second.queues().size() == 2);
        Check.that("the shares differ", Collections.disjoint(first.queues(), second.queues()));

        DefaultMQProducer producer = clients.producer();
        List<String> bodies = numbers(0, 20);
        List<SendResult> results = send(producer, topic, bodies);
        for (Inbox member : List.of(first, second)) {
            member.expect(bodies.stream()
                    .filter(body -> member.queues().contains(results.get(bodies.indexOf(body)).getMessageQueue()))
                    .toList());
        }

        int beforeLeaving = notices.count.get();
        second.consumer().shutdown();
        Check.eventually("the notice that a member left", () -> notices.count.get() > beforeLeaving);
        send(producer, topic, numbers(20, 28));
        Check.eventually("the other to take over", () -> sortedTexts(first.messages()).containsAll(numbers(20, 28)));
    }

    static void deadLetter(Clients clients, String topic) throws Exception {
        clients.createTopic(topic, 1);
        // Otherwise the consumer finds the new retry topic only after 20 s.
        clients.createTopic(MixAll.getRetryTopic(topic), 1);
        String id = send(clients.producer(), message(topic, "poison")).getMsgId();

        List<String> attempts = new CopyOnWriteArrayList<>();
        DefaultMQPushConsumer consumer = clients.consumer(topic);
        consumer.setMaxReconsumeTimes(2);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            MessageExt message = messages.get(0);
            attempts.add(message.getReconsumeTimes() + " " + message.getTopic() + " " + message.getMsgId());
            return ConsumeConcurrentlyStatus.RECONSUME_LATER;
        });
        consumer.start();

        List<MessageExt> dead = Reader.read(clients, MixAll.getDLQTopic(topic), 1);
        String same = " " + topic + " " + id;
        Check.equal("the attempts", List.of(0 + same, 1 + same, 2 + same), attempts);
        Check.equal("the dead letters", List.of("poison"), sortedTexts(dead));
        Check.equal("the id", id, dead.get(0).getMsgId());
        Check.equal("the first topic", topic, dead.get(0).getProperty("RETRY_TOPIC"));
        Check.equal("the count of attempts", 3, dead.get(0).getReconsumeTimes());
    }

    static void offsetReset(Clients clients, String topic) throws Exception {
        clients.createTopic(topic, 1);
        DefaultMQProducer producer = clients.producer();
        send(producer, topic, numbers(0, 6));
        Inbox inbox = Inbox.of(clients.consumer(topic), topic);
        inbox.expect(numbers(0, 6));
        inbox.commit(clients, 6);

        long time = Reader.read(clients, topic, 6).get(4).getStoreTimestamp();
        inbox.messages().clear();
        Map<MessageQueue, Long> offsets = clients.admin().resetOffsetByTimestamp(topic, topic, time, true);
        Check.equal("the new offsets", List.of(4L), List.copyOf(offsets.values()));
        // A 5.x broker tells of the reset in its answer to a pull, and the one that is waiting needs a message.
        send(producer, message(topic, "wake"));
        Check.eventually("a second delivery", () -> sortedTexts(inbox.messages()).containsAll(numbers(4, 6)));
        Check.that("older ones stay consumed", Collections.disjoint(sortedTexts(inbox.messages()), numbers(0, 4)));
    }

    /** Starts a consumer, waits until it has committed {@code count} messages, and returns its client id. */
    static String consume(Clients clients, String topic, int count) throws Exception {
        Inbox inbox = Inbox.of(clients.consumer(topic), topic);
        inbox.commit(clients, count);
        return inbox.consumer().buildMQClientId();
    }

    private static DefaultLitePullConsumer litePullConsumer(Clients clients, String group) {
        var consumer = new DefaultLitePullConsumer(group);
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setAutoCommit(false);
        return clients.adopt(consumer, consumer::shutdown);
    }

    private static List<String> poll(DefaultLitePullConsumer consumer, int count) throws Exception {
        List<String> bodies = new ArrayList<>();
        Check.eventually(() -> count + " messages; got " + bodies, () -> {
            consumer.poll(100).forEach(message -> bodies.add(text(message)));
            return bodies.size() >= count;
        });
        return bodies;
    }

    /** Counts the broker's notices that the members of a group have changed. */
    private static final class Notices implements RPCHook {
        private static final int MEMBERS_CHANGED = 40;

        final AtomicInteger count = new AtomicInteger();

        @Override
        public void doBeforeRequest(String address, RemotingCommand request) {
            if (request.getCode() == MEMBERS_CHANGED) {
                count.incrementAndGet();
            }
        }

        @Override
        public void doAfterResponse(String address, RemotingCommand request, RemotingCommand response) {
            // A notice has no response.
        }
    }
}
