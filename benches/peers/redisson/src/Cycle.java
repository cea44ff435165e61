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
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executor;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.TimeoutException;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.LongStream;

/** The {@code cycle} command. Times are in nanoseconds. */
final class Cycle {
    /** After the end, the tasks that still wait are left behind once none has moved for this long. */
    private static final long STALL = TimeUnit.MILLISECONDS.toNanos(1500);

    private final Worker worker;
    private final String name;
    private final int tasks;
    private final long start;
    private final long end;
    private final long work;
    private final long pause;
    private final Executor afterPause;

    /** One file, opened in two ways. Null unless the tasks share one name. */
    private final FileChannel counter;

    private final FileChannel journal;
    private volatile boolean over;

    Cycle(Worker worker, List<String> args) throws IOException {
        this.worker = worker;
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
        journal = path.isEmpty() ? null : FileChannel.open(Path.of(path), StandardOpenOption.APPEND);
    }

    private static long nanos(String micros) {
        return Long.parseLong(micros) * 1000;
    }

    /** Runs each task as a thread on the blocking calls, or as a chain of asynchronous ones. */
    String run(Clients clients) throws IOException, InterruptedException, ExecutionException {
        var all = new ArrayList<Task>();
        try (counter; journal) {
            for (int i = 0; i < tasks; i++) {
                all.add(new Task(clients.handle(name + "-" + (counter == null ? i : 0))));
            }
            for (var task : all) {
                if (clients.isTuned()) {
                    task.takeTurnsAsync();
                } else {
                    new Thread(task::takeTurns).start();
                }
            }
            await(all);
        } finally {
            over = true;
        }
        long[] times = all.stream().flatMapToLong(task -> task.cycleTimes.build()).sorted().toArray();
        return "turns=" + all.stream().mapToLong(task -> task.turns).sum()
                + " grants=" + times.length
                + " median_ns=" + (times.length == 0 ? 0 : times[times.length / 2])
                + " longest_wait_ns=" + all.stream().mapToLong(task -> task.longestWait).max().orElse(0);
    }

    /**
     * A waiter that misses a release sleeps out the holder's whole TTL. That counts as a wait until
     * now, and not as a failure.
     */
    private void await(List<Task> all) throws InterruptedException, ExecutionException {
        var done = CompletableFuture.allOf(all.stream().map(task -> task.done).toArray(CompletableFuture<?>[]::new));
        long before = -1;
        while (true) {
            try {
                done.get(Math.max(0, end - System.nanoTime()) + STALL, TimeUnit.NANOSECONDS);
                return;
            } catch (TimeoutException stillWaiting) {
                long turns = all.stream().mapToLong(task -> task.turns).sum();
                if (turns == before) {
                    all.stream().filter(task -> !task.done.isDone()).forEach(task -> task.waited(System.nanoTime()));
                    return;
                }
                before = turns;
            }
        }
    }

    /**
     * Works between two entries in the journal, or else between reading the counter and writing it,
     * so that two holders at once lose an increment.
     */
    private void work(char letter) throws IOException {
        long until = System.nanoTime() + work;
        if (letter != Handle.COUNTER) {
            journal.write(ByteBuffer.wrap(new byte[] {(byte) letter}));
            spin(until);
            journal.write(ByteBuffer.wrap(new byte[] {(byte) Character.toLowerCase(letter)}));
            return;
        }
        var bytes = ByteBuffer.allocate(Long.BYTES);
        counter.read(bytes, 0);
        spin(until);
        counter.write(bytes.putLong(0, bytes.getLong(0) + 1).rewind(), 0);
    }

    private static void spin(long until) {
        while (System.nanoTime() < until) {
            Thread.onSpinWait();
        }
    }

    private final class Task {
        final Handle lock;
        final CompletableFuture<Void> done = new CompletableFuture<>();
        final LongStream.Builder cycleTimes = LongStream.builder();
        volatile long turns;
        long longestWait;
        long asked;
        long granted;

        Task(Handle lock) {
            this.lock = lock;
        }

        void takeTurns() {
            try {
                while (beginTurn()) {
                    lock.lock();
                    onGrant();
                    lock.unlock();
                    onRelease();
                    LockSupport.parkNanos(pause);
                }
            } catch (InterruptedException | RuntimeException error) {
                worker.fail(error);
            }
        }

        void takeTurnsAsync() {
            if (beginTurn()) {
                lock.lockAsync()
                        .thenRun(this::onGrant)
                        .thenCompose(worked -> lock.unlockAsync())
                        .thenRun(this::onRelease)
                        .thenRunAsync(this::takeTurnsAsync, afterPause)
                        .exceptionally(worker::fail);
            }
        }

        private boolean beginTurn() {
            asked = System.nanoTime();
            if (asked >= end || over) {
                done.complete(null);
                return false;
            }
            return true;
        }

        private void onGrant() {
            granted = System.nanoTime();
            try {
                if (counter != null && !over) {
                    work(lock.letter());
                }
            } catch (IOException error) {
                worker.fail(error);
            }
        }

        private void onRelease() {
            turns++;
            if (granted >= start && granted < end) {
                cycleTimes.add(System.nanoTime() - asked);
            }
            waited(granted);
        }

        void waited(long until) {
            longestWait = Math.max(longestWait, until - Math.max(asked, start));
        }
    }
}
