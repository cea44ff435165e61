import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.IntStream;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/** The benchmark's worker for Redisson. It speaks the line protocol in benches/README.md. */
final class Worker {
    /** How many acquires {@code hold} has in flight. */
    private static final int HOLD_LANES = 256;

    /** The asynchronous calls take any number in place of a thread's id. */
    private final AtomicLong owners = new AtomicLong();

    private RedissonClient client;
    private boolean fair;
    private boolean tuned;

    public static void main(String[] args) {
        var lines = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var worker = new Worker();
        try {
            for (String line; (line = lines.readLine()) != null; ) {
                var words = List.of(line.split(" "));
                System.out.println("ok " + worker.answer(words.get(0), words.subList(1, words.size())));
            }
        } catch (Exception error) {
            fail(error);
        }
        System.exit(0);
    }

    /** Ends the worker with an error for the driver, from any thread. */
    static Void fail(Object error) {
        System.out.println("error " + error.toString().replace('\n', ' '));
        Runtime.getRuntime().halt(1);
        return null;
    }

    private String answer(String command, List<String> args) throws Exception {
        switch (command) {
            case "open" -> open(args.get(0), args.get(1), Long.parseLong(args.get(2)) / 1000);
            case "cycle" -> {
                return new Cycle(args).run(this, tuned);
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
            case "close" -> client.shutdown(0, 2, TimeUnit.SECONDS);
            default -> fail("unknown command `" + command + "`");
        }
        return "";
    }

    private void open(String library, String url, long ttlMillis) {
        if (!library.matches("redisson(-fair)?-(default|tuned)")) {
            fail("unknown library `" + library + "`");
        }
        fair = library.contains("-fair");
        tuned = library.endsWith("-tuned");
        var config = new Config();
        config.useSingleServer().setAddress(url);
        if (ttlMillis > 0) {
            config.setLockWatchdogTimeout(ttlMillis);
        }
        if (tuned) {
            config.setCheckLockSyncedSlaves(false);
            config.setNettyThreads(Math.max(1, Runtime.getRuntime().availableProcessors() / 2));
            config.setLockWatchdogBatchSize(1000);
        }
        client = Redisson.create(config);
    }

    RLock handle(String name) {
        return fair ? client.getFairLock(name) : client.getLock(name);
    }

    long newOwner() {
        return owners.incrementAndGet();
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
        return handle(name + "-" + number)
                .lockAsync(newOwner())
                .thenCompose(granted -> holdFrom(name, number + HOLD_LANES, count));
    }

    private void addWaiters(String name, int count) {
        for (int i = 0; i < count; i++) {
            handle(name + "-0")
                    .lockAsync(newOwner())
                    .handle((granted, error) -> fail(error == null ? "a waiter was granted a held lock" : error));
        }
    }
}
