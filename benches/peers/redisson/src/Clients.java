import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.GeneralSecurityException;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.util.List;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import java.util.stream.Stream;
import javax.net.ssl.TrustManagerFactory;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/** What {@code open} makes: one Redisson client, or for Redlock one for each server. */
final class Clients {
    private final AtomicLong owners = new AtomicLong();
    private final List<RedissonClient> clients = new CopyOnWriteArrayList<>();
    private final String library;
    private final String url;
    private final long ttlMillis;
    private final String kind;
    private final int number;
    private final boolean needsReplicas;
    private final String certificate;

    Clients(List<String> args) {
        library = args.get(0);
        url = args.get(1);
        ttlMillis = Long.parseLong(args.get(2)) / 1000;
        kind = args.get(3);
        number = Integer.parseInt(args.get(4));
        needsReplicas = !args.get(5).equals("0");
        certificate = String.join(" ", args.subList(6, args.size()));
    }

    boolean isTuned() {
        return library.endsWith("-tuned");
    }

    void connect() throws IOException, GeneralSecurityException {
        var parts = url.split("/+");
        var hosts = Stream.of(parts[1].split(",")).map(host -> "redis://" + host).toArray(String[]::new);
        for (var server : parts[0].equals("redis+quorum:") ? hosts : new String[] {url}) {
            var config = settings();
            switch (parts[0]) {
                case "redis+sentinel:" -> config.useSentinelServers().setMasterName(parts[2]).addSentinelAddress(hosts);
                case "redis+cluster:" -> config.useClusterServers().addNodeAddress(hosts);
                default -> config.useSingleServer().setAddress(server);
            }
            clients.add(Redisson.create(config));
        }
    }

    private Config settings() throws IOException, GeneralSecurityException {
        var config = new Config();
        if (ttlMillis > 0) {
            config.setLockWatchdogTimeout(ttlMillis);
        }
        if (isTuned()) {
            config.setCheckLockSyncedSlaves(needsReplicas);
            config.setNettyThreads(Math.max(1, Runtime.getRuntime().availableProcessors() / 2));
            config.setLockWatchdogBatchSize(1000);
        }
        if (!certificate.isEmpty()) {
            var roots = KeyStore.getInstance(KeyStore.getDefaultType());
            roots.load(null, null);
            try (var pem = Files.newInputStream(Path.of(certificate))) {
                roots.setCertificateEntry("server", CertificateFactory.getInstance("X.509").generateCertificate(pem));
            }
            var trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
            trust.init(roots);
            config.setSslTrustManagerFactory(trust);
        }
        return config;
    }

    Handle handle(String name) {
        var client = clients.get(0);
        long owner = owners.incrementAndGet();
        return switch (library.replaceFirst("-(default|tuned)$", " ") + kind) {
            case "redisson mutex" -> new Handle.Mutex(clients.size() > 1 ? redlock(name) : client.getLock(name), owner);
            case "redisson-fair mutex" -> new Handle.Mutex(client.getFairLock(name), owner);
            case "redisson rwlock" -> new Handle.ReadWrite(client.getReadWriteLock(name), owner, number);
            case "redisson semaphore" -> new Handle.ExpirablePermit(client.getPermitExpirableSemaphore(name), number);
            case "rsemaphore semaphore" -> new Handle.Permit(client.getSemaphore(name), number);
            default -> throw new IllegalArgumentException(library + " has no " + kind);
        };
    }

    // Redisson has no other lock over a majority of independent servers.
    @SuppressWarnings("deprecation")
    private RLock redlock(String name) {
        return new org.redisson.RedissonRedLock(clients.stream().map(one -> one.getLock(name)).toArray(RLock[]::new));
    }

    void close() {
        clients.forEach(client -> client.shutdown(0, 2, TimeUnit.SECONDS));
    }
}
