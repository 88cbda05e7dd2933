package ogive;

import static java.util.stream.Collectors.groupingBy;
import static java.util.stream.Collectors.mapping;
import static java.util.stream.Collectors.toList;

import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import org.apache.rocketmq.client.apis.consumer.ConsumeResult;
import org.apache.rocketmq.client.apis.consumer.FilterExpression;
import org.apache.rocketmq.client.apis.consumer.FilterExpressionType;
import org.apache.rocketmq.client.apis.message.MessageId;
import org.apache.rocketmq.client.apis.message.MessageView;
import org.apache.rocketmq.client.apis.producer.Producer;

/** The simple and the push consumer of the gRPC SDK. */
final class GrpcConsuming {
    private GrpcConsuming() {}

    static void filters(Sdk sdk) throws Exception {
        try (var producer = sdk.producer()) {
            try (var consumer = sdk.consumer(new FilterExpression("red || blue"))) {
                for (String tag : List.of("red", "green", "blue")) {
                    producer.send(sdk.message(tag).setTag(tag).build());
                }
                Sdk.expectOnly(consumer, "red", "blue");
            }
            try (var consumer = sdk.consumer(new FilterExpression("price > 5", FilterExpressionType.SQL92))) {
                for (String price : List.of("3", "7")) {
                    producer.send(sdk.message(price).addProperty("price", price).build());
                }
                Sdk.expectOnly(consumer, "7");
            }
        }
    }

    static void fifo(Sdk sdk) throws Exception {
        List<MessageView> received = new CopyOnWriteArrayList<>();
        sdk.listen(message -> {
            received.add(message);
            return ConsumeResult.SUCCESS;
        });
        Map<String, List<String>> sent = new HashMap<>();
        try (var producer = sdk.producer()) {
            for (int number = 0; number < 30; number++) {
                String group = "order-" + number % 3;
                producer.send(sdk.message("step " + number).setMessageGroup(group).build());
                sent.computeIfAbsent(group, it -> new ArrayList<>()).add("step " + number);
            }
        }
        Check.eventually(() -> "30 messages; got " + received.size(), () -> received.size() >= 30);
        var byGroup = groupingBy((MessageView it) -> it.getMessageGroup().orElse(""), mapping(Sdk::text, toList()));
        Check.equal("each group's bodies", sent, received.stream().collect(byGroup));
    }

    static void simpleDeadLetter(Sdk sdk) throws Exception {
        try (var producer = sdk.producer(); var consumer = sdk.consumer(); var reader = sdk.deadLetterConsumer()) {
            MessageId id = producer.send(sdk.message("poison").build()).getMessageId();
            List<Integer> attempts = new ArrayList<>();
            List<MessageView> dead = new ArrayList<>();
            // Apache's proxy makes a dead letter only while the group goes on receiving.
            Check.eventually(() -> "a dead letter after the attempts " + attempts, () -> {
                for (MessageView message : consumer.receive(1, Sdk.INVISIBLE)) {
                    attempts.add(message.getDeliveryAttempt());
                    consumer.changeInvisibleDuration(message, Sdk.INVISIBLE);
                    // This takes the handle that the first change has given.
                    consumer.changeInvisibleDuration(message, Duration.ofSeconds(1));
                }
                return attempts.size() >= 2 && dead.addAll(reader.receive(1, Sdk.INVISIBLE));
            });
            Check.equal("the attempts", List.of(1, 2), attempts);
            Check.equal("the dead letter", id, dead.get(0).getMessageId());
        }
    }

    static void pushDeadLetter(Sdk sdk) throws Exception {
        List<String> deliveries = failSome(sdk);
        try (var producer = sdk.producer()) {
            producer.send(sdk.message("fine").build());
            producer.send(sdk.message("fails once").build());
            expectDeadLetter(sdk, producer.send(sdk.message("poison").build()).getMessageId());
        }
        Check.eventually(() -> "5 deliveries; got " + deliveries, () -> deliveries.size() >= 5);
        var expected = List.of("fails once 1", "fails once 2", "fine 1", "poison 1", "poison 2");
        Check.equal("the deliveries", expected, deliveries.stream().sorted().toList());
    }

    static void fifoDeadLetter(Sdk sdk) throws Exception {
        List<String> deliveries = failSome(sdk);
        try (var producer = sdk.producer()) {
            producer.send(sdk.message("fails once").setMessageGroup("order").build());
            MessageId id = producer.send(sdk.message("poison").setMessageGroup("order").build()).getMessageId();
            producer.send(sdk.message("fine").setMessageGroup("order").build());
            expectDeadLetter(sdk, id);
        }
        Check.eventually(() -> "5 deliveries; got " + deliveries, () -> deliveries.size() >= 5);
        var expected = List.of("fails once 1", "fails once 2", "poison 1", "poison 2", "fine 1");
        Check.equal("the deliveries", expected, deliveries);
    }

    /** Answers each of {@code QUESTIONS} messages of remoting producers with a copy that names its id. */
    static void crossing(Sdk sdk) throws Exception {
        try (var producer = sdk.producer(); var consumer = sdk.consumer(new FilterExpression("question"))) {
            for (MessageView question : Sdk.take(consumer, Integer.parseInt(System.getenv("QUESTIONS")))) {
                var answer = sdk.message(Sdk.text(question))
                        .setTag("answer")
                        .setKeys(question.getKeys().toArray(new String[0]))
                        .setMessageGroup(question.getMessageGroup().orElseThrow())
                        .addProperty("colour", question.getProperties().get("colour"))
                        .addProperty("question", question.getMessageId().toString());
                Check.equal("the tag", Optional.of("question"), question.getTag());
                System.out.println("answered with " + producer.send(answer.build()).getMessageId());
            }
        }
    }

    /** The caller stops a broker when it is asked to, and then sends the message {@code stopped}. */
    static void failover(Sdk sdk) throws Exception {
        Set<String> received = ConcurrentHashMap.newKeySet();
        sdk.listen(message -> {
            received.add(Sdk.text(message));
            return ConsumeResult.SUCCESS;
        });
        try (var producer = sdk.producer()) {
            sendAndAwait(sdk, producer, "before", received);
            System.out.println("stop a broker");
            Check.eventually("the broker to stop", () -> received.contains("stopped"));
            sendAndAwait(sdk, producer, "after", received);
        }
    }

    private static void sendAndAwait(Sdk sdk, Producer producer, String word, Set<String> received) throws Exception {
        List<String> sent = new ArrayList<>();
        for (int number = 0; number < 16; number++) {
            sent.add(word + " " + number);
            producer.send(sdk.message(sent.get(number)).build());
        }
        Check.eventually(() -> sent + "; got " + received, () -> received.containsAll(sent));
    }

    /** Starts a push consumer that fails as each body says. The list gets the body and attempt of each delivery. */
    private static List<String> failSome(Sdk sdk) throws Exception {
        List<String> deliveries = new CopyOnWriteArrayList<>();
        sdk.listen(message -> {
            String delivery = Sdk.text(message) + " " + message.getDeliveryAttempt();
            deliveries.add(delivery);
            boolean fails = delivery.startsWith("poison") || "fails once 1".equals(delivery);
            return fails ? ConsumeResult.FAILURE : ConsumeResult.SUCCESS;
        });
        return deliveries;
    }

    private static void expectDeadLetter(Sdk sdk, MessageId id) throws Exception {
        try (var reader = sdk.deadLetterConsumer()) {
            MessageView dead = Sdk.take(reader, 1).get(0);
            Check.equal("the dead letter", List.of(id, "poison"), List.of(dead.getMessageId(), Sdk.text(dead)));
        }
    }
}
