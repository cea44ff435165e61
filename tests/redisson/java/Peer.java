import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/**
 * The Java side of the tests: a plain user of Redisson's {@code RLock}.
 *
 * <p>Its arguments are a URL, a TTL in ms, a directory shared with the test, a role and some names.
 * It plays the role for each name in turn, until the test creates the file {@code proceed}.
 */
final class Peer {
    private final Path directory;

    private Peer(Path directory) {
        this.directory = directory;
    }

    public static void main(String[] args) throws IOException, InterruptedException {
        // Redisson's threads would keep a failed process alive.
        Thread.currentThread().setUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        var client = connect(args[0], Long.parseLong(args[1]));
        var peer = new Peer(Path.of(args[2]));
        System.out.println("connected");
        for (var name : List.of(args).subList(4, args.length)) {
            switch (args[3]) {
                case "hold" -> peer.hold(client.getLock(name));
                case "count" -> peer.count(client.getLock(name));
                default -> throw new IllegalArgumentException("unknown role " + args[3]);
            }
        }
        System.exit(0);
    }

    private static RedissonClient connect(String url, long ttlMillis) {
        var config = new Config().setLockWatchdogTimeout(ttlMillis);
        var cluster = "redis+cluster://";
        if (url.startsWith(cluster)) {
            for (var node : url.substring(cluster.length()).split(",")) {
                config.useClusterServers().addNodeAddress("redis://" + node);
            }
        } else {
            config.useSingleServer().setAddress(url);
        }
        return Redisson.create(config);
    }

    /** Holds the lock twice over, as re-entrant code does. */
    private void hold(RLock lock) throws IOException, InterruptedException {
        lock.lock();
        lock.lock();
        System.out.println("holding");
        while (!mayProceed()) {
            Thread.sleep(10);
        }
        lock.unlock();
        lock.unlock();
        System.out.println("released");
    }

    /** Increments the file {@code counter} so slowly that any overlap would lose an update. */
    private void count(RLock lock) throws IOException, InterruptedException {
        var counter = directory.resolve("counter");
        int increments = 0;
        for (; !mayProceed(); increments++) {
            lock.lock();
            int value = Integer.parseInt(Files.readString(counter));
            Thread.sleep(2);
            Files.writeString(counter, Integer.toString(value + 1));
            lock.unlock();
            Thread.sleep(2);
        }
        System.out.println("counted " + increments);
    }

    private boolean mayProceed() throws IOException {
        return Files.deleteIfExists(directory.resolve("proceed"));
    }
}
