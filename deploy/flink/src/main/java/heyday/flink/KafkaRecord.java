package heyday.flink;

import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import org.apache.kafka.clients.producer.ProducerRecord;

/** A record of the topic of events. A bad one has a cause, and becomes a dead letter. */
public record KafkaRecord(
    byte[] key, byte[] value, String topic, int partition, long offset, long millis, String cause) {
  private static final int MAX_KEY_BYTES = 16_000;
  private static final int MAX_VALUE_BYTES = 900_000;

  KafkaRecord withCause(String cause) {
    return new KafkaRecord(key, value, topic, partition, offset, millis, cause);
  }

  ProducerRecord<byte[], byte[]> toDeadLetter(String deadLetters) {
    ProducerRecord<byte[], byte[]> record =
        new ProducerRecord<>(deadLetters, cut(key, MAX_KEY_BYTES), cut(value, MAX_VALUE_BYTES));
    record
        .headers()
        .add("heyday-error", bytes(cause))
        .add("heyday-topic", bytes(topic))
        .add("heyday-partition", bytes(partition))
        .add("heyday-offset", bytes(offset));
    return record;
  }

  private static byte[] cut(byte[] bytes, int most) {
    return bytes == null || bytes.length <= most ? bytes : Arrays.copyOf(bytes, most);
  }

  private static byte[] bytes(Object value) {
    return value.toString().getBytes(StandardCharsets.UTF_8);
  }
}
