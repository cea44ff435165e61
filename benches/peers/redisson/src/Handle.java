import java.util.concurrent.CompletionStage;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import org.redisson.api.RLock;
import org.redisson.api.RPermitExpirableSemaphore;
import org.redisson.api.RReadWriteLock;
import org.redisson.api.RSemaphore;

/** One task's way to take and release one name, with blocking and with asynchronous calls. */
interface Handle {
    /** The letter of a holder that uses the counter in place of the journal. */
    char COUNTER = 0;

    void lock() throws InterruptedException;

    void unlock();

    CompletionStage<?> lockAsync();

    CompletionStage<?> unlockAsync();

    /** The present holder's letter in the journal. */
    default char letter() {
        return 'S';
    }

    /** The asynchronous calls take any number as the owner, in place of a thread's id. */
    class Mutex implements Handle {
        RLock lock;
        private final long owner;

        Mutex(RLock lock, long owner) {
            this.lock = lock;
            this.owner = owner;
        }

        @Override
        public void lock() {
            next().lock();
        }

        @Override
        public void unlock() {
            lock.unlock();
        }

        @Override
        public CompletionStage<?> lockAsync() {
            return next().lockAsync(owner);
        }

        @Override
        public CompletionStage<?> unlockAsync() {
            return lock.unlockAsync(owner);
        }

        @Override
        public char letter() {
            return COUNTER;
        }

        /** The lock of the turn that begins. */
        RLock next() {
            return lock;
        }
    }

    /** Writes in one of {@code writeEvery} turns, from a random start. */
    final class ReadWrite extends Mutex {
        private final RLock read;
        private final RLock write;
        private final int writeEvery;
        private int turn;

        ReadWrite(RReadWriteLock both, long owner, int writeEvery) {
            super(null, owner);
            read = both.readLock();
            write = both.writeLock();
            this.writeEvery = writeEvery;
            turn = ThreadLocalRandom.current().nextInt(writeEvery + 1);
        }

        @Override
        RLock next() {
            lock = writeEvery > 0 && turn++ % writeEvery == 0 ? write : read;
            return lock;
        }

        @Override
        public char letter() {
            return lock == write ? 'X' : 'S';
        }
    }

    /** A permit that comes back after a crash, once its lease ends. Nothing renews it. */
    final class ExpirablePermit implements Handle {
        private static final long LEASE_SECONDS = 30;

        private final RPermitExpirableSemaphore semaphore;
        private String permit;

        ExpirablePermit(RPermitExpirableSemaphore semaphore, int permits) {
            this.semaphore = semaphore;
            semaphore.trySetPermits(permits);
        }

        @Override
        public void lock() throws InterruptedException {
            permit = semaphore.acquire(LEASE_SECONDS, TimeUnit.SECONDS);
        }

        @Override
        public void unlock() {
            semaphore.release(permit);
        }

        @Override
        public CompletionStage<?> lockAsync() {
            return semaphore.acquireAsync(LEASE_SECONDS, TimeUnit.SECONDS).thenAccept(id -> permit = id);
        }

        @Override
        public CompletionStage<?> unlockAsync() {
            return semaphore.releaseAsync(permit);
        }
    }

    /** A permit with no lease. */
    record Permit(RSemaphore semaphore, int permits) implements Handle {
        public Permit {
            semaphore.trySetPermits(permits);
        }

        @Override
        public void lock() throws InterruptedException {
            semaphore.acquire();
        }

        @Override
        public void unlock() {
            semaphore.release();
        }

        @Override
        public CompletionStage<?> lockAsync() {
            return semaphore.acquireAsync();
        }

        @Override
        public CompletionStage<?> unlockAsync() {
            return semaphore.releaseAsync();
        }
    }
}
