// Package contract holds what the Go drivers share. docs/testing.md describes it.
package contract

import (
	"context"
	"encoding/json"
	"io"
	"iter"
	"log"
	"os"
	"strings"
	"sync"
	"time"
)

// Options are those of every command.
type Options struct {
	Bootstrap  string
	Topic      string
	Codec      string
	Partitions int32
	Rack       string
	Group      string
	Protocol   string
	Session    Milliseconds
	Interval   Milliseconds
	Output     string
	ID         string
	Aborts     float64
	Login      *Login
}

// Login is for a listener with TLS and SASL.
type Login struct {
	Authority string
	Mechanism string
	User      string
	Password  string
}

// Milliseconds is how options give a length of time.
type Milliseconds int64

// Duration converts it.
func (count Milliseconds) Duration() time.Duration {
	return time.Duration(count) * time.Millisecond
}

// Brokers lists the bootstrap addresses.
func (options Options) Brokers() []string {
	return strings.Split(options.Bootstrap, ",")
}

// Position is where a record is stored.
type Position struct {
	Partition int32 `json:"partition"`
	Offset    int64 `json:"offset"`
}

// Header is one of a record's headers.
type Header struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

// Record is a line of a producer's input, or of a consumer's output.
type Record struct {
	Position
	Timestamp int64    `json:"timestamp"`
	Key       *string  `json:"key"`
	Value     *string  `json:"value"`
	Headers   []Header `json:"headers"`
}

// Run runs the command that the arguments name.
func Run(commands map[string]func(Options)) {
	var options Options
	Check(json.Unmarshal([]byte(os.Args[2]), &options))
	commands[os.Args[1]](options)
}

// Check ends the program on an error.
func Check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// InputRecords yields the records on standard input.
func InputRecords() iter.Seq[Record] {
	return func(yield func(Record) bool) {
		for input := json.NewDecoder(os.Stdin); input.More(); {
			var record Record
			Check(input.Decode(&record))
			if !yield(record) {
				return
			}
		}
	}
}

// UntilInputEnds returns a context that ends with standard input.
func UntilInputEnds() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		_, err := io.Copy(io.Discard, os.Stdin)
		Check(err)
	}()
	return ctx
}

var outputLock sync.Mutex

// Emit prints a line of JSON.
func Emit(line any) {
	outputLock.Lock()
	defer outputLock.Unlock()
	Check(json.NewEncoder(os.Stdout).Encode(line))
}

// EmitChange prints the partitions that a member was "assigned", or that were "revoked".
func EmitChange(change string, partitions []int32) {
	Emit(map[string][]int32{change: append([]int32{}, partitions...)})
}

// Bytes keeps null and empty apart.
func Bytes(text *string) []byte {
	if text == nil {
		return nil
	}
	return []byte(*text)
}

// Text is the inverse of Bytes.
func Text(data []byte) *string {
	if data == nil {
		return nil
	}
	text := string(data)
	return &text
}
