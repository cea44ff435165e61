package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"time"
)

// How many acquires hold has in flight.
const holdLanes = 256

type plan struct {
	start, end  time.Time
	work, pause time.Duration
	// Present when the tasks share one name.
	counter *os.File
}

type tally struct {
	turns       int
	cycleTimes  []time.Duration
	longestWait time.Duration
}

func (w *worker) lock(name string) (context.Context, context.CancelFunc) {
	lease, release, err := w.locker.WithContext(context.Background(), name)
	check(err)
	return lease, release
}

// lockOrAskAgain gets round a race in rueidislock: with one key a lock, under contention, some
// waiters are never woken.
func (w *worker) lockOrAskAgain(name string) (context.Context, context.CancelFunc) {
	for {
		attempt, giveUp := context.WithCancel(context.Background())
		timer := time.AfterFunc(250*time.Millisecond, giveUp)
		lease, release, err := w.locker.WithContext(attempt, name)
		if timer.Stop() {
			check(err)
			return lease, release
		}
		if err == nil {
			release()
		}
	}
}

func (w *worker) cycle(args []string) string {
	start := time.Now().Add(time.Until(time.UnixMicro(int64(number(args[2])))))
	p := plan{start: start, end: start.Add(micros(args[3])), work: micros(args[4]), pause: micros(args[5])}
	if path := strings.Join(args[6:], " "); path != "" {
		counter, err := os.OpenFile(path, os.O_RDWR, 0)
		check(err)
		defer counter.Close()
		p.counter = counter
	}

	tallies := make([]tally, number(args[1]))
	var running sync.WaitGroup
	for task := range tallies {
		name := fmt.Sprint(args[0], "-", task)
		if p.counter != nil {
			name = args[0] + "-0"
		}
		running.Go(func() { tallies[task] = w.takeTurns(name, p) })
	}
	running.Wait()

	var all tally
	for _, t := range tallies {
		all.turns += t.turns
		all.cycleTimes = append(all.cycleTimes, t.cycleTimes...)
		all.longestWait = max(all.longestWait, t.longestWait)
	}
	slices.Sort(all.cycleTimes)
	var median time.Duration
	grants := len(all.cycleTimes)
	if grants > 0 {
		median = all.cycleTimes[grants/2]
	}
	return fmt.Sprintf("turns=%d grants=%d median_ns=%d longest_wait_ns=%d",
		all.turns, grants, median, all.longestWait)
}

func (w *worker) takeTurns(name string, p plan) (t tally) {
	lock := w.lock
	if w.oneKey && p.counter != nil {
		lock = w.lockOrAskAgain
	}
	for asked := time.Now(); asked.Before(p.end); asked = time.Now() {
		_, release := lock(name)
		granted := time.Now()
		if p.counter != nil {
			incrementSlowly(p.counter, p.work)
		}
		// It returns once the server has answered.
		release()

		t.turns++
		if !granted.Before(p.start) && granted.Before(p.end) {
			t.cycleTimes = append(t.cycleTimes, time.Since(asked))
		}
		t.longestWait = max(t.longestWait, min(granted.Sub(asked), granted.Sub(p.start)))
		time.Sleep(p.pause)
	}
	return t
}

// incrementSlowly works between the read and the write, so two holders at once lose an increment.
func incrementSlowly(counter *os.File, work time.Duration) {
	began := time.Now()
	var bytes [8]byte
	_, err := counter.ReadAt(bytes[:], 0)
	check(err)
	for time.Since(began) < work {
	}
	binary.BigEndian.PutUint64(bytes[:], binary.BigEndian.Uint64(bytes[:])+1)
	_, err = counter.WriteAt(bytes[:], 0)
	check(err)
}

func (w *worker) hold(name string, count int) {
	leases := make([]context.Context, count)
	var lanes sync.WaitGroup
	for lane := range min(count, holdLanes) {
		lanes.Go(func() {
			for i := lane; i < count; i += holdLanes {
				leases[i], _ = w.lock(fmt.Sprint(name, "-", i))
			}
		})
	}
	lanes.Wait()
	w.held = append(w.held, leases...)
}

func (w *worker) wait(name string, count int) {
	for range count {
		go func() {
			w.lock(name + "-0")
			check(errors.New("a waiter was granted a held lock"))
		}()
	}
}
