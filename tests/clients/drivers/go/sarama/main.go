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
	contract.Run(map[string]func(contract.Options){"produce": produce, "consume": consume})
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
