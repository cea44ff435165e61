import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.channels.FileChannel;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.LongStream;
import org.redisson.api.RLock;

/** The {@code cycle} command. Times are in nanoseconds. */
final class Cycle {
    private final String name;
    private final int tasks;
    private final long start;
    private final long end;
    private final long work;
    private final long pause;
    private final Executor afterPause;

    /** Null unless the tasks share one name. */
    private final FileChannel counter;

    Cycle(List<String> args) throws IOException {
        name = args.get(0);
        tasks = Integer.parseInt(args.get(1));
        start = System.nanoTime() + nanos(args.get(2)) - ChronoUnit.NANOS.between(Instant.EPOCH, Instant.now());
        end = start + nanos(args.get(3));
        work = nanos(args.get(4));
        pause = nanos(args.get(5));
        afterPause = pause == 0
                ? Runnable::run
                : CompletableFuture.delayedExecutor(pause, TimeUnit.NANOSECONDS, Runnable::run);
        var path = String.join(" ", args.subList(6, args.size()));
        counter = path.isEmpty()
                ? null
                : FileChannel.open(Path.of(path), StandardOpenOption.READ, StandardOpenOption.WRITE);
    }

    private static long nanos(String micros) {
        return Long.parseLong(micros) * 1000;
    }

    /** Runs each task as a thread on the blocking calls, or as a chain of asynchronous ones. */
    String run(Worker worker, boolean asynchronous) throws IOException {
        var all = new ArrayList<Task>();
        try (counter) {
            for (int i = 0; i < tasks; i++) {
                var task = new Task(worker.handle(name + "-" + (counter == null ? i : 0)));
                all.add(task);
                if (asynchronous) {
                    task.takeTurnsAsync(worker.newOwner());
                } else {
                    var thread = new Thread(task::takeTurns);
                    thread.setUncaughtExceptionHandler((source, error) -> Worker.fail(error));
                    thread.start();
                }
            }
            all.forEach(task -> task.done.join());
        }
        long[] times = all.stream().flatMapToLong(task -> task.cycleTimes.build()).sorted().toArray();
        return "turns=" + all.stream().mapToLong(task -> task.turns).sum()
                + " grants=" + times.length
                + " median_ns=" + (times.length == 0 ? 0 : times[times.length / 2])
                + " longest_wait_ns=" + all.stream().mapToLong(task -> task.longestWait).max().orElse(0);
    }

    /** Works between the read and the write, so two holders at once lose an increment. */
    private void incrementSlowly() {
        long until = System.nanoTime() + work;
        var bytes = ByteBuffer.allocate(Long.BYTES);
        try {
            counter.read(bytes, 0);
            while (System.nanoTime() < until) {
                Thread.onSpinWait();
            }
            counter.write(bytes.putLong(0, bytes.getLong(0) + 1).rewind(), 0);
        } catch (IOException error) {
            Worker.fail(error);
        }
    }

    private final class Task {
        final RLock lock;
        final CompletableFuture<Void> done = new CompletableFuture<>();
        final LongStream.Builder cycleTimes = LongStream.builder();
        long turns;
        long longestWait;
        long asked;
        long granted;

        Task(RLock lock) {
            this.lock = lock;
        }

        void takeTurns() {
            while (beginTurn()) {
                lock.lock();
                onGrant();
                lock.unlock();
                onRelease();
                LockSupport.parkNanos(pause);
            }
        }

        void takeTurnsAsync(long owner) {
            if (beginTurn()) {
                lock.lockAsync(owner)
                        .thenRun(this::onGrant)
                        .thenCompose(worked -> lock.unlockAsync(owner))
                        .thenRun(this::onRelease)
                        .thenRunAsync(() -> takeTurnsAsync(owner), afterPause)
                        .exceptionally(Worker::fail);
            }
        }

        private boolean beginTurn() {
            asked = System.nanoTime();
            if (asked >= end) {
                done.complete(null);
                return false;
            }
            return true;
        }

        private void onGrant() {
            granted = System.nanoTime();
            if (counter != null) {
                incrementSlowly();
            }
        }

        private void onRelease() {
            turns++;
            if (granted >= start && granted < end) {
                cycleTimes.add(System.nanoTime() - asked);
            }
            longestWait = Math.max(longestWait, granted - Math.max(asked, start));
        }
    }
}
