package ogive;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.ByteArrayOutputStream;
import java.io.OutputStream;
import java.io.PrintStream;
import java.lang.reflect.Field;
import java.util.List;
import java.util.Map;
import org.apache.rocketmq.tools.command.MQAdminStartup;

/** Runs mqadmin commands, one at a time because they keep their name server in a system property. */
final class Mqadmin {
    private Mqadmin() {}

    /** Returns what the command printed. It has no other way to tell of a failure. */
    static synchronized Map<String, String> run(String[] arguments) throws IllegalAccessException {
        forgetCommands();
        var output = new Capture(System.out);
        var errors = new Capture(System.err);
        System.setOut(new PrintStream(output, true, UTF_8));
        System.setErr(new PrintStream(errors, true, UTF_8));
        try {
            MQAdminStartup.main(arguments);
        } finally {
            System.setOut(output.original);
            System.setErr(errors.original);
        }
        return Map.of("stdout", output.kept.toString(UTF_8), "stderr", errors.kept.toString(UTF_8));
    }

    /** Some command objects work only once. The list that keeps them has another name in each version. */
    private static void forgetCommands() throws IllegalAccessException {
        for (Field field : MQAdminStartup.class.getDeclaredFields()) {
            if (field.getType() == List.class && field.trySetAccessible()) {
                ((List<?>) field.get(null)).clear();
            }
        }
    }

    /** Passes everything on, and keeps a copy of what the thread that made it prints. */
    private static final class Capture extends OutputStream {
        private final Thread owner = Thread.currentThread();
        private final ByteArrayOutputStream kept = new ByteArrayOutputStream();
        private final PrintStream original;

        Capture(PrintStream original) {
            this.original = original;
        }

        @Override
        public void write(int value) {
            original.write(value);
            if (owner.equals(Thread.currentThread())) {
                kept.write(value);
            }
        }
    }
}
