package ogive;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.apis.ClientConfiguration;
import org.apache.rocketmq.client.apis.ClientException;
import org.apache.rocketmq.client.apis.ClientServiceProvider;
import org.apache.rocketmq.client.apis.StaticSessionCredentialsProvider;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.MessageListener;
import org.apache.rocketmq.client.apis.consumer.SimpleConsumer;
import org.apache.rocketmq.client.apis.message.MessageBuilder;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;
import org.apache.rocketmq.client.apis.producer.ProducerBuilder;
import org.apache.rocketmq.client.apis.producer.TransactionChecker;

/** Makes the clients of one check. Its group has the name of its topic. */
record Sdk(String endpoint, String topic, boolean plain, String secret) {
    /** Longer than any check, so that no message comes again unless the check asks for that. */
    static final Duration INVISIBLE = Duration.ofMinutes(10);

    private static final ClientServiceProvider PROVIDER = ClientServiceProvider.loadService();

    static Sdk of(String endpoint, String topic) {
        return new Sdk(endpoint, topic, false, System.getenv("SECRET_KEY"));
    }

    Sdk withoutTls() {
        return new Sdk(endpoint, topic, true, secret);
    }

    Sdk withSecret(String other) {
        return new Sdk(endpoint, topic, plain, other);
    }

    MessageBuilder message(String body) {
        return PROVIDER.newMessageBuilder().setTopic(topic).setBody(body.getBytes(UTF_8));
    }

    Producer producer() throws ClientException {
        return producerBuilder().setTopics(topic).build();
    }

    Producer producer(TransactionChecker checker) throws ClientException {
        return producerBuilder().setTopics(topic).setTransactionChecker(checker).build();
    }

    ProducerBuilder producerBuilder() {
        return PROVIDER.newProducerBuilder().setClientConfiguration(configuration());
    }

    SimpleConsumer consumer() throws ClientException {
        return consumer(FilterExpression.SUB_ALL);
    }

    SimpleConsumer consumer(FilterExpression filter) throws ClientException {
        return consumer(topic, topic, filter);
    }

    SimpleConsumer deadLetterConsumer() throws ClientException {
        return consumer(topic + "-reader", "%DLQ%" + topic, FilterExpression.SUB_ALL);
    }

    /** Starts a push consumer, which runs until the program ends. */
    void listen(MessageListener listener) throws ClientException {
        PROVIDER.newPushConsumerBuilder()
                .setClientConfiguration(configuration())
                .setConsumerGroup(topic)
                .setSubscriptionExpressions(Map.of(topic, FilterExpression.SUB_ALL))
                .setMessageListener(listener)
                .build();
    }

    /** Receives and acknowledges until that many messages have come. */
    static List<MessageView> take(SimpleConsumer consumer, int count) throws Exception {
        List<MessageView> taken = new ArrayList<>();
        Check.eventually(() -> count + " messages; got " + taken, () -> {
            for (MessageView message : consumer.receive(16, INVISIBLE)) {
                consumer.ack(message);
                taken.add(message);
            }
            return taken.size() >= count;
        });
        return taken;
    }

    /** Checks that these bodies come, in any order, and then no other. */
    static void expectOnly(SimpleConsumer consumer, String... bodies) throws Exception {
        var received = take(consumer, bodies.length).stream().map(Sdk::text).sorted().toList();
        Check.equal("the bodies", List.of(bodies).stream().sorted().toList(), received);
        Check.equal("further messages", List.of(), consumer.receive(16, INVISIBLE));
    }

    static String text(MessageView message) {
        return UTF_8.decode(message.getBody()).toString();
    }

    private SimpleConsumer consumer(String group, String from, FilterExpression filter) throws ClientException {
        return PROVIDER.newSimpleConsumerBuilder()
                .setClientConfiguration(configuration())
                .setConsumerGroup(group)
                .setSubscriptionExpressions(Map.of(from, filter))
                .setAwaitDuration(Duration.ofSeconds(1))
                .build();
    }

    private ClientConfiguration configuration() {
        // A cold JVM on a busy machine can take longer than the default of 3 s.
        var builder = ClientConfiguration.newBuilder().setEndpoints(endpoint).setRequestTimeout(Duration.ofSeconds(30));
        if (plain) {
            builder.enableSsl(false);
        }
        if (secret != null) {
            builder.setCredentialProvider(new StaticSessionCredentialsProvider(System.getenv("ACCESS_KEY"), secret));
        }
        return builder.build();
    }
}
