// The benchmark's worker for rueidislock. It speaks the line protocol in benches/README.md.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"
)

type worker struct {
	locker rueidislock.Locker
	oneKey bool
	// Each held lock's context, which ends when the lock is lost.
	held []context.Context
}

func main() {
	var w worker
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		words := strings.Fields(lines.Text())
		fmt.Println("ok", w.answer(words[0], words[1:]))
	}
}

func (w *worker) answer(command string, args []string) string {
	switch command {
	case "open":
		if args[3] != "mutex" || len(args) != 6 || args[5] != "0" {
			check(errors.New("this worker has only a mutex, without TLS or replicas"))
		}
		w.open(args[0], args[1], micros(args[2]))
	case "cycle":
		return w.cycle(args)
	case "hold":
		w.hold(args[0], number(args[1]))
	case "wait":
		w.wait(args[0], number(args[1]))
	case "lost":
		lost := 0
		for _, lease := range w.held {
			if lease.Err() != nil {
				lost++
			}
		}
		return fmt.Sprintf("lost=%d", lost)
	case "cpu":
		var usage syscall.Rusage
		check(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
		return fmt.Sprintf("us=%d", (usage.Utime.Nano()+usage.Stime.Nano())/1000)
	case "memory":
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return fmt.Sprintf("bytes=%d", stats.HeapAlloc+stats.StackInuse)
	default:
		check(fmt.Errorf("unknown command `%s`", command))
	}
	return ""
}

func (w *worker) open(library, url string, ttl time.Duration) {
	client, err := rueidis.ParseURL(url)
	check(err)
	options := rueidislock.LockerOption{ClientOption: client, KeyValidity: ttl}
	switch library {
	case "rueidis-default":
	case "rueidis-tuned":
		// One key in place of three, which buy nothing on one server.
		options.KeyMajority = 1
		options.NoLoopTracking = true
		w.oneKey = true
		// This times out each attempt. Under load, the default of 20 ms fails good ones.
		options.TryNextAfter = 5 * time.Second
	default:
		check(fmt.Errorf("unknown library `%s`", library))
	}
	w.locker, err = rueidislock.NewLocker(options)
	check(err)
}

// check ends the worker with an error for the driver, from any goroutine.
func check(err error) {
	if err != nil {
		fmt.Println("error", err)
		os.Exit(1)
	}
}

func number(word string) int {
	n, err := strconv.Atoi(word)
	check(err)
	return n
}

func micros(word string) time.Duration {
	return time.Duration(number(word)) * time.Microsecond
}
