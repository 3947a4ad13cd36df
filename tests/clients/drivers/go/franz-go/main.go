// Drives franz-go.
package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"math/rand/v2"
	"os"
	"time"

	"chiplog.test/drivers/contract"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

var codecs = map[string]kgo.CompressionCodec{
	"none":   kgo.NoCompression(),
	"gzip":   kgo.GzipCompression(),
	"snappy": kgo.SnappyCompression(),
	"lz4":    kgo.Lz4Compression(),
	"zstd":   kgo.ZstdCompression(),
}

func main() {
	contract.Run(map[string]func(contract.Options){
		"produce": produce, "consume": consume, "join": join, "transform": transform,
	})
}

func secure(login *contract.Login) []kgo.Opt {
	if login == nil {
		return nil
	}
	authority, err := os.ReadFile(login.Authority)
	contract.Check(err)
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(authority)
	salted := scram.Auth{User: login.User, Pass: login.Password}
	mechanisms := map[string]sasl.Mechanism{
		"PLAIN":         plain.Auth{User: login.User, Pass: login.Password}.AsMechanism(),
		"SCRAM-SHA-256": salted.AsSha256Mechanism(),
		"SCRAM-SHA-512": salted.AsSha512Mechanism(),
	}
	return []kgo.Opt{kgo.DialTLSConfig(&tls.Config{RootCAs: roots}), kgo.SASL(mechanisms[login.Mechanism])}
}

func connect(options contract.Options, settings ...kgo.Opt) *kgo.Client {
	settings = append(settings, secure(options.Login)...)
	logger := kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil))
	client, err := kgo.NewClient(append(settings, kgo.SeedBrokers(options.Brokers()...), logger)...)
	contract.Check(err)
	return client
}

func produce(options contract.Options) {
	client := connect(options,
		kgo.ProducerBatchCompression(codecs[options.Codec]),
		kgo.RecordPartitioner(kgo.ManualPartitioner()))
	defer client.Close()
	for line := range contract.InputRecords() {
		record := &kgo.Record{
			Topic:     options.Topic,
			Partition: line.Partition,
			Timestamp: time.UnixMilli(line.Timestamp),
			Key:       contract.Bytes(line.Key),
			Value:     contract.Bytes(line.Value),
		}
		for _, header := range line.Headers {
			record.Headers = append(record.Headers,
				kgo.RecordHeader{Key: header.Key, Value: []byte(header.Value)})
		}
		client.Produce(context.Background(), record, printAck)
	}
	contract.Check(client.Flush(context.Background()))
}

func printAck(record *kgo.Record, err error) {
	contract.Check(err)
	contract.Emit(contract.Position{Partition: record.Partition, Offset: record.Offset})
}

func consume(options contract.Options) {
	starts := map[int32]kgo.Offset{}
	for partition := range options.Partitions {
		starts[partition] = kgo.NewOffset().AtStart()
	}
	client := connect(options,
		kgo.Rack(options.Rack),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{options.Topic: starts}))
	printUntilInputEnds(client)
}

func join(options contract.Options) {
	printer := func(change string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			contract.EmitChange(change, partitions[options.Topic])
		}
	}
	settings := []kgo.Opt{
		kgo.ConsumerGroup(options.Group),
		kgo.ConsumeTopics(options.Topic),
		kgo.SessionTimeout(options.Session.Duration()),
		kgo.HeartbeatInterval(options.Interval.Duration()),
		kgo.AutoCommitInterval(options.Interval.Duration()),
		// A partition that is gained waits for the fetch in flight, by default for 5 s.
		kgo.FetchMaxWait(options.Interval.Duration()),
		kgo.OnPartitionsAssigned(printer("assigned")),
		kgo.OnPartitionsRevoked(printer("revoked")),
		kgo.OnPartitionsLost(printer("revoked")),
	}
	if options.Protocol == "consumer" {
		settings = append(settings, kgo.ServerSideBalancer())
	}
	printUntilInputEnds(connect(options, settings...))
}

func transform(options contract.Options) {
	session, err := kgo.NewGroupTransactSession(
		kgo.SeedBrokers(options.Brokers()...),
		kgo.TransactionalID(options.ID),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
		kgo.ConsumerGroup(options.Group),
		kgo.ConsumeTopics(options.Topic),
		kgo.SessionTimeout(options.Session.Duration()),
		kgo.HeartbeatInterval(options.Interval.Duration()),
		kgo.FetchMaxWait(options.Interval.Duration()))
	contract.Check(err)
	ctx := context.Background()
	// Otherwise a killed worker's transaction stays open until this one first writes.
	_, _, err = session.Client().ProducerID(ctx)
	contract.Check(err)
	for {
		fetches := session.PollRecords(ctx, 5)
		contract.Check(fetches.Err())
		contract.Check(session.Begin())
		var copies []*kgo.Record
		fetches.EachRecord(func(record *kgo.Record) {
			copies = append(copies,
				&kgo.Record{Topic: options.Output, Key: record.Key, Value: record.Value})
		})
		commits := session.ProduceSync(ctx, copies...).FirstErr() == nil && rand.Float64() >= options.Aborts
		committed, err := session.End(ctx, kgo.TransactionEndTry(commits))
		contract.Check(err)
		contract.Emit(map[string]bool{"committed": committed})
	}
}

func printUntilInputEnds(client *kgo.Client) {
	defer client.Close()
	ctx := contract.UntilInputEnds()
	for fetches := client.PollFetches(ctx); ctx.Err() == nil; fetches = client.PollFetches(ctx) {
		// This is also how it reports a log that has lost records.
		contract.Check(fetches.Err())
		fetches.EachRecord(printRecord)
	}
}

func printRecord(record *kgo.Record) {
	headers := []contract.Header{}
	for _, header := range record.Headers {
		headers = append(headers, contract.Header{Key: header.Key, Value: string(header.Value)})
	}
	contract.Emit(contract.Record{
		Position:  contract.Position{Partition: record.Partition, Offset: record.Offset},
		Timestamp: record.Timestamp.UnixMilli(),
		Key:       contract.Text(record.Key),
		Value:     contract.Text(record.Value),
		Headers:   headers,
	})
}
