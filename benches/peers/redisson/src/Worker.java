import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.stream.IntStream;

/**
 * The benchmark's worker for Redisson. It speaks the line protocol in benches/README.md.
 *
 * <p>Each instance serves until {@code close}, on a thread of its own. So the JVM, which is slow to
 * warm up, outlives a run that fails or hangs.
 */
final class Worker {
    /** How many acquires {@code hold} has in flight. */
    private static final int HOLD_LANES = 256;

    private final ExecutorService commands = Executors.newSingleThreadExecutor();
    private volatile Clients clients;

    /** Set by a failure and by {@code close}, after which this instance says nothing more. */
    private boolean silent;

    public static void main(String[] args) throws IOException {
        var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var worker = new Worker();
        try {
            for (String line; (line = lines.readLine()) != null; ) {
                if (line.equals("close")) {
                    worker.close();
                    worker = new Worker();
                    System.out.println("closed");
                } else {
                    worker.begin(List.of(line.split(" ")));
                }
            }
        } finally {
            Runtime.getRuntime().halt(0);
        }
    }

    private void begin(List<String> words) {
        commands.execute(() -> {
            try {
                say("ok " + answer(words.get(0), words.subList(1, words.size())), false);
            } catch (Exception error) {
                fail(error);
            }
        });
    }

    private void close() {
        synchronized (this) {
            silent = true;
        }
        commands.shutdownNow();
        if (clients != null) {
            clients.close();
        }
    }

    private synchronized void say(String line, boolean isLast) {
        if (!silent) {
            System.out.println(line);
            silent = isLast;
        }
    }

    /** Gives the driver an error, from any thread. */
    Void fail(Object error) {
        say("error " + error.toString().replace('\n', ' '), true);
        return null;
    }

    private String answer(String command, List<String> args) throws Exception {
        switch (command) {
            case "open" -> {
                clients = new Clients(args);
                clients.connect();
            }
            case "cycle" -> {
                return new Cycle(this, args).run(clients);
            }
            case "hold" -> hold(args.get(0), Integer.parseInt(args.get(1)));
            case "wait" -> addWaiters(args.get(0), Integer.parseInt(args.get(1)));
            case "lost" -> {
                // An RLock has no loss signal. The driver also counts the keys on the server.
                return "lost=0";
            }
            case "cpu" -> {
                var used = ProcessHandle.current().info().totalCpuDuration().orElseThrow();
                return "us=" + used.toNanos() / 1000;
            }
            case "jit" -> {
                return "us=" + ManagementFactory.getCompilationMXBean().getTotalCompilationTime() * 1000;
            }
            case "memory" -> {
                System.gc();
                var runtime = Runtime.getRuntime();
                return "bytes=" + (runtime.totalMemory() - runtime.freeMemory());
            }
            default -> fail("unknown command `" + command + "`");
        }
        return "";
    }

    private void hold(String name, int count) {
        IntStream.range(0, Math.min(count, HOLD_LANES))
                .mapToObj(lane -> holdFrom(name, lane, count).toCompletableFuture())
                .toList()
                .forEach(CompletableFuture::join);
    }

    private CompletionStage<Void> holdFrom(String name, int number, int count) {
        if (number >= count) {
            return CompletableFuture.completedFuture(null);
        }
        return clients.handle(name + "-" + number)
                .lockAsync()
                .thenCompose(granted -> holdFrom(name, number + HOLD_LANES, count));
    }

    private void addWaiters(String name, int count) {
        for (int i = 0; i < count; i++) {
            clients.handle(name + "-0")
                    .lockAsync()
                    .handle((granted, error) -> fail(error == null ? "a waiter was granted a held lock" : error));
        }
    }
}
