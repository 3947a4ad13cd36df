import com.fasterxml.jackson.databind.JsonNode;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The driver's command that copies a topic in transactions. */
final class Transform {
    private Transform() {}

    static void run(JsonNode options, Properties reading, Properties writing) {
        reading.put("enable.auto.commit", "false");
        reading.put("isolation.level", "read_committed");
        reading.put("max.poll.records", "5");
        writing.put("transactional.id", options.get("id").asText());
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(reading, text, text);
                var producer =
                        new KafkaProducer<>(
                                writing, new StringSerializer(), new StringSerializer())) {
            producer.initTransactions();
            consumer.subscribe(List.of(options.get("topic").asText()));
            while (true) {
                var records = consumer.poll(Duration.ofMillis(100));
                if (!records.isEmpty()) {
                    boolean committed = copy(options, records, consumer, producer);
                    System.out.println("{\"committed\": " + committed + "}");
                }
            }
        }
    }

    private static boolean copy(
            JsonNode options,
            ConsumerRecords<String, String> records,
            KafkaConsumer<String, String> consumer,
            KafkaProducer<String, String> producer) {
        producer.beginTransaction();
        String output = options.get("output").asText();
        records.forEach(it -> producer.send(new ProducerRecord<>(output, it.key(), it.value())));
        try {
            producer.sendOffsetsToTransaction(records.nextOffsets(), consumer.groupMetadata());
            producer.flush();
            if (Math.random() >= options.get("aborts").asDouble()) {
                producer.commitTransaction();
                return true;
            }
        } catch (CommitFailedException overtaken) {
            System.err.println(overtaken);
        }
        producer.abortTransaction();
        records.partitions().forEach(it -> consumer.seek(it, records.records(it).get(0).offset()));
        return false;
    }
}
