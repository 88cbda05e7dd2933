package ogive;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.Arrays;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.client.producer.TransactionSendResult;
import org.apache.rocketmq.spring.annotation.RocketMQMessageListener;
import org.apache.rocketmq.spring.annotation.RocketMQTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionListener;
import org.apache.rocketmq.spring.core.RocketMQLocalTransactionState;
import org.apache.rocketmq.spring.core.RocketMQTemplate;
import org.apache.rocketmq.spring.support.RocketMQHeaders;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.context.annotation.Import;
import org.springframework.messaging.Message;
import org.springframework.messaging.support.MessageBuilder;

/** An application on the Spring starter. Its arguments are a name server and a topic that exists. */
@EnableAutoConfiguration
@Import({Shop.Billing.class, Shop.Orders.class})
public final class Shop {
    private Shop() {}

    public static void main(String[] arguments) throws Exception {
        String topic = arguments[1];
        String[] settings = {
            "--rocketmq.name-server=" + arguments[0], "--rocketmq.producer.group=" + topic,
            "--rocketmq.producer.send-message-timeout=60000", "--topic=" + topic, "--logging.level.root=warn",
        };
        try (var context = SpringApplication.run(Shop.class, settings)) {
            RocketMQTemplate template = context.getBean(RocketMQTemplate.class);
            template.syncSend(topic + ":other", "filtered out");
            template.syncSend(topic + ":new", "plain");
            template.syncSendOrderly(topic + ":new", "orderly", "key");
            template.syncSend(topic + ":new", MessageBuilder.withPayload("delayed").build(), 60_000, 1);
            for (var decision : RocketMQLocalTransactionState.values()) {
                Message<String> message = MessageBuilder.withPayload(decision.name()).build();
                TransactionSendResult result = template.sendMessageInTransaction(topic + ":new", message, decision);
                Check.equal("the transaction id", result.getMsgId(), result.getTransactionId());
                Check.that("the listener saw that id", context.getBean(Orders.class).ids.contains(result.getMsgId()));
            }

            Set<String> bodies = context.getBean(Billing.class).bodies;
            var expected = Set.of("plain", "orderly", "delayed", "COMMIT", "UNKNOWN");
            Check.eventually(() -> "more than " + bodies, () -> bodies.containsAll(expected));
            Check.equal("the bodies", expected, bodies);
        }
    }

    @RocketMQMessageListener(topic = "${topic}", consumerGroup = "${topic}", selectorExpression = "new")
    static final class Billing implements RocketMQListener<String> {
        private final Set<String> bodies = ConcurrentHashMap.newKeySet();

        @Override
        public void onMessage(String body) {
            bodies.add(body);
        }
    }

    /** Like most applications, it keeps a transaction under its id, and looks it up by that when it is asked. */
    @RocketMQTransactionListener
    @SuppressWarnings("rawtypes")
    static final class Orders implements RocketMQLocalTransactionListener {
        private final Set<Object> ids = ConcurrentHashMap.newKeySet();

        @Override
        public RocketMQLocalTransactionState executeLocalTransaction(Message message, Object decision) {
            ids.add(idOf(message));
            return (RocketMQLocalTransactionState) decision;
        }

        @Override
        public RocketMQLocalTransactionState checkLocalTransaction(Message message) {
            // A slow machine may be asked about the others too, before it has decided them.
            boolean isLeftOpen = Arrays.equals((byte[]) message.getPayload(), "UNKNOWN".getBytes(UTF_8));
            return isLeftOpen && ids.contains(idOf(message))
                    ? RocketMQLocalTransactionState.COMMIT
                    : RocketMQLocalTransactionState.UNKNOWN;
        }

        private static Object idOf(Message<?> message) {
            return message.getHeaders().get(RocketMQHeaders.PREFIX + RocketMQHeaders.TRANSACTION_ID);
        }
    }
}
