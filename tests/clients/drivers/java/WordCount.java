import com.fasterxml.jackson.databind.JsonNode;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;

/** The driver's command that runs Kafka Streams, with a repartition and a state store. */
final class WordCount {
    private WordCount() {}

    static KafkaStreams start(JsonNode options, Properties settings) {
        settings.put("application.id", options.get("group").asText());
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("replication.factor", options.get("replicas").asText());
        settings.put("state.dir", options.get("directory").asText());
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        var builder = new StreamsBuilder();
        builder.<String, String>stream(options.get("topic").asText())
                .flatMapValues(line -> List.of(line.split(" ")))
                .groupBy((key, word) -> word)
                .count()
                .toStream()
                .mapValues(count -> count.toString())
                .to(options.get("output").asText());
        var streams = new KafkaStreams(builder.build(), settings);
        streams.setStateListener(
                (state, before) -> {
                    if (state == KafkaStreams.State.ERROR) {
                        Runtime.getRuntime().halt(1);
                    }
                });
        streams.start();
        return streams;
    }
}
