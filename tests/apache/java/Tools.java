package ogive;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.alibaba.fastjson.JSON;
import com.alibaba.fastjson.JSONObject;
import com.alibaba.fastjson.parser.Feature;
import com.alibaba.fastjson.serializer.SerializerFeature;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.util.Map;

/**
 * Runs Apache's client for the Rust tests, so that they all share one JVM.
 *
 * <p>A connection carries one line of JSON each way: a call, then {@code {"Ok": result}} or {@code {"Err": text}}.
 * The clients that a call started run until the caller closes its end.
 */
public final class Tools {
    private Tools() {}

    public static void main(String[] arguments) throws IOException {
        try (var listener = new ServerSocket(Integer.parseInt(arguments[0]), 128, InetAddress.getLoopbackAddress())) {
            System.out.println("listening");
            while (true) {
                Socket socket = listener.accept();
                new Thread(() -> serve(socket)).start();
            }
        }
    }

    private static void serve(Socket socket) {
        try (socket) {
            var input = new BufferedReader(new InputStreamReader(socket.getInputStream(), UTF_8));
            JSONObject call = JSON.parseObject(input.readLine(), Feature.DisableSpecialKeyDetect);
            try (var clients = new Clients(call.getString("namesrv"))) {
                String answer =
                        JSON.toJSONString(answer(clients, call), SerializerFeature.DisableCircularReferenceDetect);
                socket.getOutputStream().write((answer + "\n").getBytes(UTF_8));
                input.readLine();
            }
        } catch (IOException error) {
            error.printStackTrace();
        }
    }

    private static Map<String, Object> answer(Clients clients, JSONObject call) {
        try {
            return Map.of("Ok", run(clients, call));
        } catch (Exception | AssertionError | LinkageError error) {
            var trace = new StringWriter();
            error.printStackTrace(new PrintWriter(trace));
            return Map.of("Err", trace.toString());
        }
    }

    private static Object run(Clients clients, JSONObject call) throws Exception {
        String topic = call.getString("topic");
        return switch (call.getString("tool")) {
            case "create_topic" -> clients.createTopic(topic, call.getIntValue("queues"));
            case "read" -> Json.stored(Reader.read(clients, topic, call.getIntValue("count")));
            case "send" -> Sender.send(clients, call.getString("mode"), call.getJSONArray("messages"));
            case "send_and_recall" -> Sender.sendAndRecall(clients, Json.message(call.getJSONObject("message")));
            case "request" -> Sender.request(clients, Json.message(call.getJSONObject("message"))).getBody();
            case "respond" -> Sender.respond(clients, topic);
            case "mqadmin" -> Mqadmin.run(call.getJSONArray("arguments").toArray(new String[0]));
            case "consume" -> Consuming.consume(clients, topic, call.getIntValue("count"));
            case "secured" -> Secured.run(clients, topic, call);
            case "join" -> Member.join(
                    clients, topic, call.getString("group"), call.getBooleanValue("orderly"),
                    call.getString("allocation"));
            case "pop" -> Popping.run(clients, topic, call.getJSONArray("account"));
            case "look" -> Member.look(call.getString("group"));
            case "recode" -> Codec.recode(call.getJSONArray("frames"));
            case "applications" -> Applications.ALL.keySet();
            case "application" -> Applications.run(clients, call.getString("name"));
            default -> throw new IllegalArgumentException("there is no tool " + call.getString("tool"));
        };
    }
}
