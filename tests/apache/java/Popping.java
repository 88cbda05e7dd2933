package ogive;

import static java.util.stream.Collectors.groupingBy;
import static java.util.stream.Collectors.mapping;
import static java.util.stream.Collectors.toList;
import static ogive.Applications.message;
import static ogive.Applications.send;
import static ogive.Applications.text;

import com.alibaba.fastjson.JSONArray;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.RPCHook;

/** Two push consumers of 5.x that leave it to the broker whether they pull or POP. */
@SuppressWarnings("deprecation")
final class Popping {
    private static final String FAILS_ONCE = "fails once";

    private final Set<Integer> busyMembers = ConcurrentHashMap.newKeySet();
    private final List<MessageExt> received = new CopyOnWriteArrayList<>();

    private Popping() {}

    /**
     * Has both consume one queue of a topic, in the group of the same name, and fail on one message. They sign with the
     * two keys of {@code account} unless that is null. Returns how many messages were sent.
     */
    static int run(Clients clients, String topic, JSONArray account) throws Exception {
        RPCHook hook = account == null
                ? null
                : new AclClientRPCHook(new SessionCredentials(account.getString(0), account.getString(1)));
        var producer = new DefaultMQProducer(topic, hook);
        producer.setDefaultTopicQueueNums(1);
        clients.start(producer);
        Map<String, List<Integer>> expected = new HashMap<>(Map.of(FAILS_ONCE, List.of(0, 1)));
        send(producer, message(topic, FAILS_ONCE));
        Check.equal("the queues", 1, producer.fetchPublishMessageQueues(topic).size());

        var group = new Popping();
        group.join(clients, topic, hook, 1);
        group.join(clients, topic, hook, 2);
        Check.eventually("a message for each member", () -> {
            String body = "number " + expected.size();
            expected.put(body, List.of(0));
            send(producer, message(topic, body));
            return group.busyMembers.size() == 2;
        });
        Check.eventually(
                () -> "the reconsume times " + expected + "; got " + group.reconsumeTimes(),
                () -> group.reconsumeTimes().equals(expected));
        Check.that("each has a handle", group.received.stream().allMatch(it -> it.getProperty("POP_CK") != null));
        return expected.size();
    }

    private void join(Clients clients, String topic, RPCHook hook, int member) throws Exception {
        var consumer = clients.consumer(new DefaultMQPushConsumer(topic, hook, new AllocateMessageQueueAveragely()));
        // This file is also compiled against 4.9, which has no such method.
        DefaultMQPushConsumer.class.getMethod("setClientRebalance", boolean.class).invoke(consumer, false);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            MessageExt message = messages.get(0);
            busyMembers.add(member);
            received.add(message);
            return text(message).equals(FAILS_ONCE) && message.getReconsumeTimes() == 0
                    ? ConsumeConcurrentlyStatus.RECONSUME_LATER
                    : ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
    }

    /** Those of each delivery, by body. */
    private Map<String, List<Integer>> reconsumeTimes() {
        return received.stream()
                .collect(groupingBy(Applications::text, mapping(MessageExt::getReconsumeTimes, toList())));
    }
}
