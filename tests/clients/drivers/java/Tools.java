import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.util.Arrays;
import java.util.concurrent.CompletableFuture;
import org.apache.kafka.common.utils.Exit;

/**
 * Runs Kafka's tools one after another, to spare each the start of a JVM. A line of input is a JSON
 * array of a main class and its arguments, and is answered with the tool's status and output.
 */
public final class Tools {
    private Tools() {}

    public static void main(String[] args) throws IOException, ReflectiveOperationException {
        var json = new ObjectMapper();
        PrintStream replies = System.out;
        // One stream for all tools, since Scala keeps the first that it sees.
        var output = new ByteArrayOutputStream();
        System.setOut(new PrintStream(output, true, UTF_8));
        System.setErr(System.out);

        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line; (line = input.readLine()) != null; output.reset()) {
            var reply = json.createObjectNode();
            reply.put("status", run(json.readValue(line, String[].class)));
            replies.println(reply.put("output", output.toString(UTF_8)));
        }
        System.exit(0);
    }

    private static int run(String[] command) throws ReflectiveOperationException {
        // The first status counts: a tool may catch its own exit, and exit again.
        var status = new CompletableFuture<Integer>();
        Exit.setExitProcedure(
                (code, message) -> {
                    status.complete(code);
                    throw new Error("the tool has exited");
                });
        Object arguments = Arrays.copyOfRange(command, 1, command.length);
        try {
            Class.forName(command[0]).getMethod("main", String[].class).invoke(null, arguments);
        } catch (InvocationTargetException thrown) {
            if (status.complete(1)) {
                thrown.getCause().printStackTrace();
            }
        }
        return status.getNow(0);
    }
}
