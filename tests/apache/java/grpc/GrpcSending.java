package ogive;

import static java.util.stream.Collectors.toMap;

import java.nio.ByteBuffer;
import java.util.Map;
import java.util.Optional;
import java.util.Random;
import java.util.Set;
import java.util.concurrent.Callable;
import java.util.concurrent.ConcurrentHashMap;
import java.util.stream.Stream;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.TransactionChecker;
import org.apache.rocketmq.client.apis.producer.TransactionResolution;
import org.apache.rocketmq.client.java.exception.UnauthorizedException;

/** Each kind of message, from a producer of the gRPC SDK. */
final class GrpcSending {
    private GrpcSending() {}

    static void normal(Sdk sdk) throws Exception {
        try (var producer = sdk.producer(); var consumer = sdk.consumer()) {
            long before = System.currentTimeMillis();
            var full = sdk.message("火箭 🚀").setTag("étiquette").setKeys("a", "键").addProperty("颜色", "红").build();
            var fullId = producer.send(full).getMessageId();
            var bareId = producer.sendAsync(sdk.message("bare").build()).get().getMessageId();

            var received = Sdk.take(consumer, 2).stream().collect(toMap(Sdk::text, message -> message));
            MessageView message = received.get("火箭 🚀");
            Check.equal("the id", fullId, message.getMessageId());
            Check.equal("the topic", sdk.topic(), message.getTopic());
            Check.equal("the tag", Optional.of("étiquette"), message.getTag());
            Check.equal("the keys", Set.of("a", "键"), Set.copyOf(message.getKeys()));
            Check.equal("the property", "红", message.getProperties().get("颜色"));
            Check.equal("the attempt", 1, message.getDeliveryAttempt());
            Check.that("it was born after the check began", message.getBornTimestamp() >= before);
            Check.that("it has a born host", !message.getBornHost().isEmpty());

            MessageView bare = received.get("bare");
            Check.equal("the id", bareId, bare.getMessageId());
            Check.that("it has no tag and no keys", bare.getTag().isEmpty() && bare.getKeys().isEmpty());
            Check.that("it has no group", bare.getMessageGroup().isEmpty());
            Check.that("it has no delivery time", bare.getDeliveryTimestamp().isEmpty());
        }
    }

    static void largest(Sdk sdk) throws Exception {
        // Apache's broker counts the properties against the 4 MiB.
        byte[] body = new byte[(4 << 20) - 1024];
        new Random(1).nextBytes(body);
        try (var producer = sdk.producer(); var consumer = sdk.consumer()) {
            producer.send(sdk.message("replaced").setBody(body).build());
            Check.that("the body is the same", Sdk.take(consumer, 1).get(0).getBody().equals(ByteBuffer.wrap(body)));
        }
    }

    static void delay(Sdk sdk) throws Exception {
        try (var producer = sdk.producer(); var consumer = sdk.consumer()) {
            long due = System.currentTimeMillis() + 4000;
            producer.send(sdk.message("later").setDeliveryTimestamp(due).build());
            MessageView message = Sdk.take(consumer, 1).get(0);
            // Apache's timers go by whole seconds, and can be that early.
            Check.that("it is not early", System.currentTimeMillis() >= due - 1000);
            Check.equal("the delivery time", Optional.of(due), message.getDeliveryTimestamp());
        }
    }

    static void recall(Sdk sdk) throws Exception {
        try (var producer = sdk.producer(); var consumer = sdk.consumer()) {
            long due = 0;
            // The first round has no deadline to meet, and warms up the JVM for the second.
            for (int seconds : new int[] {3600, 10}) {
                due = System.currentTimeMillis() + seconds * 1000;
                var receipt = producer.send(sdk.message("recalled").setDeliveryTimestamp(due).build());
                var recalled = producer.recallMessage(sdk.topic(), receipt.getRecallHandle());
                Check.equal("the id", receipt.getMessageId(), recalled.getMessageId());
            }
            producer.send(sdk.message("kept").setDeliveryTimestamp(due).build());
            Sdk.expectOnly(consumer, "kept");
        }
    }

    static void transaction(Sdk sdk) throws Exception {
        try (var producer = sdk.producer(message -> TransactionResolution.UNKNOWN); var consumer = sdk.consumer()) {
            producer.send(sdk.message("open").build(), producer.beginTransaction());
            var transaction = producer.beginTransaction();
            producer.send(sdk.message("rolled back").build(), transaction);
            transaction.rollback();
            transaction = producer.beginTransaction();
            producer.send(sdk.message("committed").build(), transaction);
            transaction.commit();
            Sdk.expectOnly(consumer, "committed");
        }
    }

    /** The producer that has sent them is gone, and another decides. */
    static void orphans(Sdk sdk) throws Exception {
        Map<String, Object> sent = new ConcurrentHashMap<>();
        try (var producer = sdk.producer(message -> TransactionResolution.UNKNOWN)) {
            for (String body : Set.of("COMMIT", "ROLLBACK")) {
                sent.put(body, producer.send(sdk.message(body).build(), producer.beginTransaction()).getMessageId());
            }
        }
        Map<String, Object> asked = new ConcurrentHashMap<>();
        TransactionChecker checker = message -> {
            Check.equal("the topic", sdk.topic(), message.getTopic());
            asked.put(Sdk.text(message), message.getMessageId());
            return TransactionResolution.valueOf(Sdk.text(message));
        };
        var successor = sdk.producer(checker);
        try (successor; var consumer = sdk.consumer()) {
            Check.eventually(() -> "check-backs for " + sent + "; got " + asked, () -> asked.equals(sent));
            Sdk.expectOnly(consumer, "COMMIT");
        }
    }

    static void wrongSecret(Sdk sdk) {
        expectUnauthorized(() -> sdk.withSecret("wrong").producer());
        expectUnauthorized(() -> sdk.withSecret(null).producer());
    }

    /** The account may consume this check's topic, and not send to it. */
    static void noRight(Sdk sdk) throws Exception {
        // A producer whose first settings are refused only times out, so this one starts on another topic.
        var builder = sdk.producerBuilder().setTopics(sdk.topic() + "-other");
        try (var producer = builder.build(); var consumer = sdk.consumer()) {
            expectUnauthorized(() -> producer.send(sdk.message("refused").build()));
            Sdk.expectOnly(consumer);
        }
    }

    private static void expectUnauthorized(Callable<?> action) {
        try {
            action.call();
        } catch (Exception error) {
            var causes = Stream.<Throwable>iterate(error, cause -> cause != null, Throwable::getCause);
            if (causes.anyMatch(UnauthorizedException.class::isInstance)) {
                return;
            }
            throw new AssertionError("refused for another reason", error);
        }
        throw new AssertionError("not refused");
    }
}
