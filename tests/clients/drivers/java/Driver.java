import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.Collection;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import java.util.stream.IntStream;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.SubscriptionPattern;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Drives Kafka's own client. docs/testing.md has the contract. */
public final class Driver {
    private static final ObjectMapper JSON = new ObjectMapper();
    private static final BufferedReader INPUT =
            new BufferedReader(new InputStreamReader(System.in, UTF_8));

    private Driver() {}

    public static void main(String[] args) throws IOException {
        JsonNode options = JSON.readTree(args[1]);
        switch (args[0]) {
            case "produce" -> produce(options);
            case "consume" -> consume(options);
            case "join" -> join(options);
            case "transform" -> Transform.run(options, membership(options), connection(options));
            case "count" -> WordCount.start(options, connection(options));
            default -> throw new IllegalArgumentException("no such command: " + args[0]);
        }
    }

    private static Properties connection(JsonNode options) {
        Properties settings = new Properties();
        settings.put("bootstrap.servers", options.get("bootstrap").asText());
        if (options.has("login")) {
            JsonNode login = options.get("login");
            settings.put("security.protocol", "SASL_SSL");
            settings.put("ssl.truststore.type", "PEM");
            settings.put("ssl.truststore.location", login.get("authority").asText());
            settings.put("sasl.mechanism", login.get("mechanism").asText());
            settings.put("sasl.jaas.config", login.get("jaas").asText());
        }
        return settings;
    }

    private static void produce(JsonNode options) throws IOException {
        Properties settings = connection(options);
        settings.put("compression.type", options.get("codec").asText());
        String topic = options.get("topic").asText();
        try (var producer =
                new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (String line; (line = INPUT.readLine()) != null; ) {
                producer.send(parse(topic, JSON.readTree(line)), Driver::printAck);
            }
        }
    }

    private static ProducerRecord<String, String> parse(String topic, JsonNode line) {
        JsonNode partition = line.get("partition");
        var record =
                new ProducerRecord<>(
                        topic,
                        partition.isNull() ? null : partition.asInt(),
                        line.get("timestamp").asLong(),
                        line.get("key").textValue(),
                        line.get("value").textValue());
        for (JsonNode header : line.get("headers")) {
            byte[] value = header.get("value").asText().getBytes(UTF_8);
            record.headers().add(header.get("key").asText(), value);
        }
        return record;
    }

    private static void printAck(RecordMetadata ack, Exception failure) {
        if (failure != null) {
            failure.printStackTrace();
            System.exit(1);
        }
        System.out.println(position(ack.partition(), ack.offset()));
    }

    private static void consume(JsonNode options) {
        Properties settings = connection(options);
        settings.put("client.rack", options.path("rack").asText());
        settings.put("auto.offset.reset", "none");
        settings.put("isolation.level", options.path("isolation").asText("read_uncommitted"));
        String topic = options.get("topic").asText();
        var partitions =
                IntStream.range(0, options.get("partitions").asInt())
                        .mapToObj(index -> new TopicPartition(topic, index))
                        .toList();
        try (var consumer =
                new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            printUntilInputEnds(consumer);
        }
    }

    private static Properties membership(JsonNode options) {
        Properties settings = connection(options);
        settings.put("group.id", options.get("group").asText());
        settings.put("auto.offset.reset", "earliest");
        settings.put("auto.commit.interval.ms", options.get("interval").asText());
        String protocol = options.get("protocol").asText();
        if (protocol.equals("consumer")) {
            settings.put("group.protocol", protocol);
        } else {
            settings.put("session.timeout.ms", options.get("session").asText());
            settings.put("heartbeat.interval.ms", options.get("interval").asText());
        }
        if (protocol.equals("cooperative")) {
            settings.put("partition.assignment.strategy", List.of(CooperativeStickyAssignor.class));
        }
        if (options.has("instance")) {
            settings.put("group.instance.id", options.get("instance").asText());
        }
        return settings;
    }

    private static void join(JsonNode options) {
        var text = new StringDeserializer();
        String topic = options.get("topic").asText();
        try (var consumer = new KafkaConsumer<>(membership(options), text, text)) {
            if (options.path("is_pattern").asBoolean()) {
                consumer.subscribe(new SubscriptionPattern(topic), new ChangePrinter());
            } else {
                consumer.subscribe(List.of(topic), new ChangePrinter());
            }
            printUntilInputEnds(consumer);
        }
    }

    private static final class ChangePrinter implements ConsumerRebalanceListener {
        @Override
        public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
            print("assigned", partitions);
        }

        @Override
        public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
            print("revoked", partitions);
        }

        private static void print(String change, Collection<TopicPartition> partitions) {
            ObjectNode line = JSON.createObjectNode();
            ArrayNode indexes = line.putArray(change);
            partitions.forEach(each -> indexes.add(each.partition()));
            System.out.println(line);
        }
    }

    private static void printUntilInputEnds(KafkaConsumer<String, String> consumer) {
        var inputEnd = CompletableFuture.runAsync(() -> INPUT.lines().forEach(line -> {}));
        while (!inputEnd.isDone()) {
            consumer.poll(Duration.ofMillis(100)).forEach(Driver::printRecord);
        }
    }

    private static void printRecord(ConsumerRecord<String, String> record) {
        ObjectNode line = position(record.partition(), record.offset());
        line.put("timestamp", record.timestamp());
        line.put("key", record.key()).put("value", record.value());
        ArrayNode headers = line.putArray("headers");
        for (Header header : record.headers()) {
            String value = new String(header.value(), UTF_8);
            headers.addObject().put("key", header.key()).put("value", value);
        }
        System.out.println(line);
    }

    private static ObjectNode position(int partition, long offset) {
        return JSON.createObjectNode().put("partition", partition).put("offset", offset);
    }
}
