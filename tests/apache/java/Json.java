package ogive;

import com.alibaba.fastjson.JSONObject;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.client.producer.SendResult;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageAccessor;
import org.apache.rocketmq.common.message.MessageClientExt;
import org.apache.rocketmq.common.message.MessageConst;
import org.apache.rocketmq.common.message.MessageExt;

/** The other side of the types in tests/src/apache/message.rs. Bodies are Base64. */
final class Json {
    private Json() {}

    static Message message(JSONObject json) {
        var message = new Message(json.getString("topic"), json.getBytes("body"));
        json.getJSONObject("properties")
                .forEach((name, value) -> MessageAccessor.putProperty(message, name, (String) value));
        return message;
    }

    static List<JSONObject> stored(List<MessageExt> messages) {
        return messages.stream().map(Json::stored).toList();
    }

    private static JSONObject stored(MessageExt message) {
        Map<String, String> properties = new HashMap<>(message.getProperties());
        // The client adds these to whatever it pulls.
        properties.remove(MessageConst.PROPERTY_MIN_OFFSET);
        properties.remove(MessageConst.PROPERTY_MAX_OFFSET);
        return new JSONObject()
                .fluentPut("topic", message.getTopic())
                .fluentPut("body", message.getBody())
                .fluentPut("tag", message.getTags())
                .fluentPut("keys", message.getKeys() == null ? List.of() : message.getKeys().split(" "))
                .fluentPut("properties", properties)
                .fluentPut("flag", message.getFlag())
                .fluentPut("sys_flag", message.getSysFlag())
                .fluentPut("id", message.getMsgId())
                .fluentPut("offset_id", ((MessageClientExt) message).getOffsetMsgId())
                .fluentPut("broker", message.getBrokerName())
                .fluentPut("queue", message.getQueueId())
                .fluentPut("offset", message.getQueueOffset())
                .fluentPut("log_offset", message.getCommitLogOffset())
                .fluentPut("stored_size", message.getStoreSize())
                .fluentPut("reconsume_times", message.getReconsumeTimes())
                .fluentPut("born_millis", message.getBornTimestamp())
                .fluentPut("stored_millis", message.getStoreTimestamp());
    }

    static JSONObject receipt(SendResult result) {
        return new JSONObject()
                .fluentPut("status", result.getSendStatus().name())
                .fluentPut("offset_id", result.getOffsetMsgId())
                .fluentPut("broker", result.getMessageQueue().getBrokerName())
                .fluentPut("queue", result.getMessageQueue().getQueueId())
                .fluentPut("offset", result.getQueueOffset());
    }
}
