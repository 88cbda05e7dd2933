package ogive;

import static ogive.Applications.message;
import static ogive.Applications.send;
import static ogive.Applications.text;

import com.alibaba.fastjson.JSONObject;
import java.util.List;
import java.util.Set;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.rocketmq.acl.common.AclClientRPCHook;
import org.apache.rocketmq.acl.common.SessionCredentials;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeConcurrentlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerConcurrently;
import org.apache.rocketmq.client.consumer.rebalance.AllocateMessageQueueAveragely;
import org.apache.rocketmq.client.exception.MQBrokerException;
import org.apache.rocketmq.client.exception.MQClientException;
import org.apache.rocketmq.client.producer.LocalTransactionState;
import org.apache.rocketmq.client.producer.TransactionListener;
import org.apache.rocketmq.client.producer.TransactionMQProducer;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;
import org.apache.rocketmq.remoting.netty.TlsSystemConfig;

/** An application that signs its requests, verifies its servers and shows them a certificate. */
@SuppressWarnings("deprecation")
final class Secured {
    private Secured() {}

    /** Leaves each transaction to its check-back. */
    private static final class CommitWhenAsked implements TransactionListener {
        @Override
        public LocalTransactionState executeLocalTransaction(Message message, Object argument) {
            return LocalTransactionState.UNKNOW;
        }

        @Override
        public LocalTransactionState checkLocalTransaction(MessageExt message) {
            return LocalTransactionState.COMMIT_MESSAGE;
        }
    }

    /**
     * Sends, finds and consumes on a topic, in the group of the same name. Returns why a send to the topic "Closed"
     * was refused. One runs at a time, because the settings of TLS are global.
     */
    static synchronized String run(Clients clients, String topic, JSONObject settings) throws Exception {
        TlsSystemConfig.tlsTestModeEnable = false;
        TlsSystemConfig.tlsClientAuthServer = true;
        TlsSystemConfig.tlsClientTrustCertPath = settings.getString("roots");
        TlsSystemConfig.tlsClientCertPath = settings.getString("certificate");
        TlsSystemConfig.tlsClientKeyPath = settings.getString("key");
        var hook = new AclClientRPCHook(
                new SessionCredentials(settings.getString("access_key"), settings.getString("secret_key"), "a token"));

        var producer = new TransactionMQProducer(topic, hook);
        producer.setUseTLS(true);
        producer.setTransactionListener(new CommitWhenAsked());
        clients.start(producer);
        String uniqueKey = send(producer, message(topic, "single")).getMsgId();
        producer.send(List.of(message(topic, "batch 1"), message(topic, "batch 2")));
        producer.sendMessageInTransaction(message(topic, "transaction"), null);
        // Each version signs this search in its own way.
        Check.equal("the message found", "single", text(producer.viewMessage(topic, uniqueKey)));

        Set<String> retried = ConcurrentHashMap.newKeySet();
        var consumer = clients.consumer(new DefaultMQPushConsumer(topic, hook, new AllocateMessageQueueAveragely()));
        consumer.setUseTLS(true);
        consumer.subscribe(topic, "*");
        consumer.registerMessageListener((MessageListenerConcurrently) (messages, context) -> {
            if (messages.get(0).getReconsumeTimes() == 0) {
                return ConsumeConcurrentlyStatus.RECONSUME_LATER;
            }
            retried.add(text(messages.get(0)));
            return ConsumeConcurrentlyStatus.CONSUME_SUCCESS;
        });
        consumer.start();
        Check.eventually(
                () -> "every retry; there are " + retried,
                () -> retried.containsAll(Set.of("single", "batch 1", "batch 2", "transaction")));

        try {
            return "it was stored: " + producer.send(List.of(message("Closed", "1"), message("Closed", "2")));
        } catch (MQClientException | MQBrokerException error) {
            return error + " " + error.getCause();
        }
    }
}
