package ogive;

import java.util.Arrays;
import java.util.Scanner;

/** Lets one JVM be warmed up once and then measured many times, while other programs run in between. */
final class Runs {
    private Runs() {}

    interface Run {
        /** Returns its figures as {@code name=number} words. */
        String measure(int seconds) throws Exception;
    }

    /** Checks that there are arguments for all the words of {@code usage}, and makes a failure end the JVM. */
    static void begin(String[] arguments, String usage) {
        if (arguments.length < usage.split(" ").length) {
            System.err.println("usage: " + usage + " [SECONDS...]");
            System.exit(2);
        }
        // The client's threads would keep the JVM alive after a failure.
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.exit(1);
        });
    }

    /**
     * Makes a run for each number of seconds in the arguments from {@code first} on, or in standard input if there are
     * none. It prints a line for each, and then ends the JVM.
     */
    static void each(String[] arguments, int first, Run run) throws Exception {
        String given = String.join(" ", Arrays.copyOfRange(arguments, first, arguments.length));
        var lengths = given.isEmpty() ? new Scanner(System.in) : new Scanner(given);
        while (lengths.hasNext()) {
            System.out.println(run.measure(lengths.nextInt()));
        }
        System.exit(0);
    }
}
