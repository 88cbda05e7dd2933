package ogive;

import com.alibaba.fastjson.JSONArray;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import org.apache.rocketmq.remoting.exception.RemotingCommandException;
import org.apache.rocketmq.remoting.protocol.RemotingCommand;

/** Decodes frames with Apache's codec, and encodes them again. Frames are Base64. */
final class Codec {
    private static final int LENGTH_BYTES = 4;

    private Codec() {}

    static List<Map<String, Object>> recode(JSONArray frames) throws RemotingCommandException {
        var results = new ArrayList<Map<String, Object>>();
        for (Object frame : frames) {
            byte[] bytes = Base64.getDecoder().decode((String) frame);
            // Netty takes the frame's length off before the codec sees it.
            results.add(describe(RemotingCommand.decode(ByteBuffer.wrap(bytes).position(LENGTH_BYTES).slice())));
        }
        return results;
    }

    private static Map<String, Object> describe(RemotingCommand command) {
        var fields = new TreeMap<>(Objects.requireNonNullElse(command.getExtFields(), Map.<String, String>of()));
        return Map.of(
                "numbers", List.of(command.getCode(), command.getVersion(), command.getOpaque(), command.getFlag()),
                "language", String.valueOf(command.getLanguage()),
                "remark", Objects.requireNonNullElse(command.getRemark(), ""),
                "fields", fields,
                "encoded", command.encode().array());
    }
}
