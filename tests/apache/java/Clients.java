package ogive;

import java.util.ArrayDeque;
import java.util.Deque;
import java.util.List;
import java.util.concurrent.atomic.AtomicInteger;
import org.apache.rocketmq.client.ClientConfig;
import org.apache.rocketmq.client.consumer.DefaultMQPullConsumer;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.MixAll;
import org.apache.rocketmq.common.TopicConfig;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.tools.admin.DefaultMQAdminExt;

/** Makes Apache's clients for one name server, each with connections of its own, and shuts them down at the end. */
@SuppressWarnings("deprecation")
final class Clients implements AutoCloseable {
    /** Apache's 3 s are too few for a cold broker on a busy machine. */
    static final int TIMEOUT_MILLIS = 30_000;

    private static final int NO_SUCH_TOPIC = 17;
    private static final AtomicInteger INSTANCES = new AtomicInteger();

    private final String namesrv;
    private final Deque<Runnable> shutdowns = new ArrayDeque<>();
    private DefaultMQPullConsumer puller;
    private DefaultMQAdminExt admin;

    Clients(String namesrv) {
        this.namesrv = namesrv;
    }

    /** Points a client that has not started at the name server. */
    <T extends ClientConfig> T adopt(T client, Runnable shutdown) {
        client.setNamesrvAddr(namesrv);
        client.setInstanceName(ProcessHandle.current().pid() + "-" + INSTANCES.incrementAndGet());
        client.setMqClientApiTimeout(TIMEOUT_MILLIS);
        shutdowns.push(shutdown);
        return client;
    }

    <T extends DefaultMQProducer> T start(T producer) throws MQClientException {
        adopt(producer, producer::shutdown).setSendMsgTimeout(TIMEOUT_MILLIS);
        // A retry would hide the broker's first answer.
        producer.setRetryTimesWhenSendFailed(0);
        producer.setRetryTimesWhenSendAsyncFailed(0);
        // Check-backs and replies need a heartbeat, and the first may go out before any broker is known.
        producer.setHeartbeatBrokerInterval(2_000);
        producer.start();
        return producer;
    }

    DefaultMQProducer producer() throws MQClientException {
        return start(new DefaultMQProducer("java-producer"));
    }

    /** A consumer that begins at the first message, once it has a subscription and a listener and is started. */
    DefaultMQPushConsumer consumer(String group) {
        return consumer(new DefaultMQPushConsumer(group));
    }

    DefaultMQPushConsumer consumer(DefaultMQPushConsumer consumer) {
        consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
        consumer.setAwaitTerminationMillisWhenShutdown(TIMEOUT_MILLIS);
        return adopt(consumer, consumer::shutdown);
    }

    DefaultMQPullConsumer puller() throws MQClientException {
        if (puller == null) {
            puller = new DefaultMQPullConsumer("java-reader");
            adopt(puller, puller::shutdown).start();
        }
        return puller;
    }

    DefaultMQAdminExt admin() throws MQClientException {
        if (admin == null) {
            admin = new DefaultMQAdminExt(TIMEOUT_MILLIS);
            adopt(admin, admin::shutdown).start();
        }
        return admin;
    }

    /** Creates a topic on every master, waits for its route, and returns its name. */
    String createTopic(String topic, int queues) throws Exception {
        List<String> masters = admin().examineBrokerClusterInfo().getBrokerAddrTable().values().stream()
                .map(broker -> broker.getBrokerAddrs().get(0L))
                .toList();
        for (String master : masters) {
            var config = new TopicConfig(topic);
            config.setReadQueueNums(queues);
            config.setWriteQueueNums(queues);
            admin.createAndUpdateTopicConfig(master, config);
        }
        Check.eventually("a route for " + topic, () -> readableQueues(topic) == queues * masters.size());
        return topic;
    }

    /** How many queues the route of a topic offers to consumers: none if there is no route. */
    int readableQueues(String topic) throws Exception {
        try {
            return admin().examineTopicRouteInfo(topic).getQueueDatas().stream()
                    .mapToInt(queues -> queues.getReadQueueNums())
                    .sum();
        } catch (MQClientException error) {
            if (error.getResponseCode() == NO_SUCH_TOPIC) {
                return 0;
            }
            throw error;
        }
    }

    /** The sum of the offsets in a topic that the broker holds for a group. */
    long committed(String group, String topic) throws Exception {
        // The admin client finds a group's brokers through its retry topic, which a heartbeat creates.
        Check.eventually("a retry topic for " + group, () -> readableQueues(MixAll.getRetryTopic(group)) > 0);
        return admin.examineConsumeStats(group, topic).getOffsetTable().values().stream()
                .mapToLong(offsets -> offsets.getConsumerOffset())
                .sum();
    }

    @Override
    public void close() {
        shutdowns.forEach(Runnable::run);
    }
}
