// Drives sarama.
package main

import (
	"log"
	"os"
	"sync"
	"time"

	"chiplog.test/drivers/contract"
	"github.com/IBM/sarama"
)

func main() {
	sarama.Logger = log.New(os.Stderr, "", log.Lmicroseconds)
	contract.Run(map[string]func(contract.Options){
		"produce": produce, "consume": consume, "join": join,
	})
}

// The producer is not idempotent, which is sarama's default, and so covers plain retries.
func produce(options contract.Options) {
	config := sarama.NewConfig()
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.Return.Successes = true
	// By default it gives up after 300 ms.
	config.Producer.Retry.Max = 600
	contract.Check(config.Producer.Compression.UnmarshalText([]byte(options.Codec)))
	producer, err := sarama.NewAsyncProducer(options.Brokers(), config)
	contract.Check(err)

	go func() {
		for failure := range producer.Errors() {
			log.Fatal(failure)
		}
	}()
	go func() {
		defer producer.AsyncClose()
		for line := range contract.InputRecords() {
			producer.Input() <- message(options.Topic, line)
		}
	}()
	for ack := range producer.Successes() {
		contract.Emit(contract.Position{Partition: ack.Partition, Offset: ack.Offset})
	}
}

func message(topic string, line contract.Record) *sarama.ProducerMessage {
	var headers []sarama.RecordHeader
	for _, header := range line.Headers {
		headers = append(headers,
			sarama.RecordHeader{Key: []byte(header.Key), Value: []byte(header.Value)})
	}
	return &sarama.ProducerMessage{
		Topic:     topic,
		Partition: line.Partition,
		Timestamp: time.UnixMilli(line.Timestamp),
		Key:       sarama.ByteEncoder(contract.Bytes(line.Key)),
		Value:     sarama.ByteEncoder(contract.Bytes(line.Value)),
		Headers:   headers,
	}
}

func consume(options contract.Options) {
	config := sarama.NewConfig()
	config.RackID = options.Rack
	consumer, err := sarama.NewConsumer(options.Brokers(), config)
	contract.Check(err)
	ctx := contract.UntilInputEnds()
	var readers sync.WaitGroup
	for partition := range options.Partitions {
		reader, err := consumer.ConsumePartition(options.Topic, partition, sarama.OffsetOldest)
		contract.Check(err)
		readers.Go(func() {
			<-ctx.Done()
			reader.AsyncClose()
		})
		readers.Go(func() {
			for record := range reader.Messages() {
				printRecord(record)
			}
		})
	}
	readers.Wait()
	contract.Check(consumer.Close())
}

func join(options contract.Options) {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = options.Interval.Duration()
	config.Consumer.Group.Session.Timeout = options.Session.Duration()
	config.Consumer.Group.Heartbeat.Interval = options.Interval.Duration()
	group, err := sarama.NewConsumerGroup(options.Brokers(), options.Group, config)
	contract.Check(err)
	// Each call lasts for one generation.
	for ctx := contract.UntilInputEnds(); ctx.Err() == nil; {
		if err := group.Consume(ctx, []string{options.Topic}, member{options.Topic}); ctx.Err() == nil {
			contract.Check(err)
		}
	}
	contract.Check(group.Close())
}

type member struct{ topic string }

func (m member) Setup(session sarama.ConsumerGroupSession) error {
	contract.EmitChange("assigned", session.Claims()[m.topic])
	return nil
}

func (m member) Cleanup(session sarama.ConsumerGroupSession) error {
	contract.EmitChange("revoked", session.Claims()[m.topic])
	return nil
}

func (member) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for record := range claim.Messages() {
		printRecord(record)
		session.MarkMessage(record, "")
	}
	return nil
}

func printRecord(record *sarama.ConsumerMessage) {
	headers := []contract.Header{}
	for _, header := range record.Headers {
		headers = append(headers,
			contract.Header{Key: string(header.Key), Value: string(header.Value)})
	}
	contract.Emit(contract.Record{
		Position:  contract.Position{Partition: record.Partition, Offset: record.Offset},
		Timestamp: record.Timestamp.UnixMilli(),
		Key:       contract.Text(record.Key),
		Value:     contract.Text(record.Value),
		Headers:   headers,
	})
}
