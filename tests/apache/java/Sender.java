package ogive;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.alibaba.fastjson.JSONArray;
import com.alibaba.fastjson.JSONObject;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.client.producer.RequestCallback;
import org.apache.rocketmq.client.producer.SendCallback;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.client.producer.selector.SelectMessageQueueByHash;
import org.apache.rocketmq.client.utils.MessageUtil;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageClientIDSetter;

/** Sends the messages that a test gives, and plays either side of request-reply. */
final class Sender {
    private static final SelectMessageQueueByHash BY_HASH = new SelectMessageQueueByHash();

    private Sender() {}

    /** A callback that completes a future. */
    static final class Outcome extends CompletableFuture<SendResult> implements SendCallback {
        @Override
        public void onSuccess(SendResult result) {
            complete(result);
        }

        @Override
        public void onException(Throwable error) {
            completeExceptionally(error);
        }
    }

    /** Returns a result for each message. Async sends are all in flight at once. */
    static List<Object> send(Clients clients, String mode, JSONArray messages) throws Exception {
        DefaultMQProducer producer = clients.producer();
        List<CompletableFuture<Object>> results = new ArrayList<>();
        for (int index = 0; index < messages.size(); index++) {
            Message message = Json.message(messages.getJSONObject(index));
            Outcome outcome = send(producer, mode, message, messages.getJSONObject(index).get("order_key"));
            results.add(outcome.handle((result, error) -> error == null ? sent(message, result) : failed(error)));
        }
        return results.stream().map(CompletableFuture::join).toList();
    }

    /** Returns whether the recall was answered with the message's id. The 4.x client lacks both methods. */
    static boolean sendAndRecall(Clients clients, Message message) throws Exception {
        DefaultMQProducer producer = clients.producer();
        SendResult result = producer.send(message);
        Object handle = SendResult.class.getMethod("getRecallHandle").invoke(result);
        var recall = DefaultMQProducer.class.getMethod("recallMessage", String.class, String.class);
        return result.getMsgId().equals(recall.invoke(producer, message.getTopic(), handle));
    }

    /** Returns the reply. */
    static Message request(Clients clients, Message message) throws Exception {
        var reply = new CompletableFuture<Message>();
        var callback = new RequestCallback() {
            @Override
            public void onSuccess(Message response) {
                reply.complete(response);
            }

            @Override
            public void onException(Throwable error) {
                reply.completeExceptionally(error);
            }
        };
        // The blocking forms of 5.3.3 give up as soon as the request is stored, without waiting for the reply.
        clients.producer().request(message, BY_HASH, 0, callback, Clients.TIMEOUT_MILLIS);
        return reply.get(Clients.TIMEOUT_MILLIS, TimeUnit.MILLISECONDS);
    }

    /** Creates a topic, and answers each request on it with "re: " and the request's text. */
    static String respond(Clients clients, String topic) throws Exception {
        clients.createTopic(topic, 1);
        DefaultMQProducer producer = clients.producer();
        var consumer = clients.consumer(topic + "-responder");
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (requests, context) -> {
            try {
                byte[] body = ("re: " + new String(requests.get(0).getBody(), UTF_8)).getBytes(UTF_8);
                producer.send(MessageUtil.createReplyMessage(requests.get(0), body));
            } catch (Exception error) {
                error.printStackTrace();
            }
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        return topic;
    }

    private static Outcome send(DefaultMQProducer producer, String mode, Message message, Object key) {
        var outcome = new Outcome();
        try {
            switch (mode + (key == null ? "" : " by key")) {
                case "Sync" -> outcome.complete(producer.send(message));
                case "Sync by key" -> outcome.complete(producer.send(message, BY_HASH, key));
                case "Async" -> producer.send(message, outcome);
                case "Async by key" -> producer.send(message, BY_HASH, key, outcome);
                case "Oneway" -> producer.sendOneway(message);
                case "Oneway by key" -> producer.sendOneway(message, BY_HASH, key);
                default -> throw new IllegalArgumentException("there is no mode " + mode);
            }
            if ("Oneway".equals(mode)) {
                outcome.complete(null);
            }
        } catch (Exception error) {
            outcome.completeExceptionally(error);
        }
        return outcome;
    }

    private static Object sent(Message message, SendResult result) {
        var sent = new JSONObject().fluentPut("id", MessageClientIDSetter.getUniqID(message));
        return Map.of("Ok", sent.fluentPut("receipt", result == null ? null : Json.receipt(result)));
    }

    private static Object failed(Throwable error) {
        var failure = new JSONObject();
        for (Throwable cause = error; cause != null; cause = cause.getCause()) {
            failure.put("text", cause.toString());
            if (cause instanceof MQBrokerException refusal) {
                failure.put("code", refusal.getResponseCode());
            }
        }
        return Map.of("Err", failure);
    }
}
