package heyday.flink;

import java.util.Collection;
import java.util.HashMap;
import java.util.Map;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.OffsetResetStrategy;
import org.apache.kafka.common.TopicPartition;

/** Reading and writing Kafka, exactly once. */
final class Topics {
  /** The most that brokers allow by default. See {@link AbortCheck} for what follows. */
  private static final String TRANSACTION_MILLIS = "900000";

  private Topics() {}

  static String transactionPrefix(Options options, String topic) {
    return options.group() + "-" + topic;
  }

  static KafkaSource<KafkaRecord> source(Options options) {
    return KafkaSource.<KafkaRecord>builder()
        .setProperties(Clients.forReading(options))
        .setProperty("commit.offsets.on.checkpoint", "true")
        .setProperty("partition.discovery.interval.ms", "10000")
        .setTopics(options.topic())
        .setGroupId(options.group())
        .setStartingOffsets(new Start(options.reachMillis()))
        .setDeserializer(new RecordDeserializer())
        .build();
  }

  static <T> KafkaSink<T> sink(
      Options options, String topic, KafkaRecordSerializationSchema<T> records) {
    return KafkaSink.<T>builder()
        .setProperty("transaction.timeout.ms", TRANSACTION_MILLIS)
        .setProperty("compression.type", "lz4")
        .setKafkaProducerConfig(options.kafka())
        .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
        .setTransactionalIdPrefix(transactionPrefix(options, topic))
        .setRecordSerializer(records)
        .build();
  }

  /** Without a checkpoint, it goes on from the group's offsets, or else starts some time back. */
  private record Start(long reachMillis) implements OffsetsInitializer {
    @Override
    public Map<TopicPartition, Long> getPartitionOffsets(
        Collection<TopicPartition> partitions, PartitionOffsetsRetriever retriever) {
      long since = Math.max(0, System.currentTimeMillis() - reachMillis);
      Map<TopicPartition, Long> offsets =
          new HashMap<>(
              reachMillis < 0
                  ? retriever.beginningOffsets(partitions)
                  : OffsetsInitializer.timestamp(since).getPartitionOffsets(partitions, retriever));
      offsets.putAll(retriever.committedOffsets(partitions));
      return offsets;
    }

    /** An offset that has left Kafka's retention fails the job, which names it. */
    @Override
    @SuppressWarnings("deprecation")
    public OffsetResetStrategy getAutoOffsetResetStrategy() {
      return OffsetResetStrategy.NONE;
    }
  }

  private record RecordDeserializer() implements KafkaRecordDeserializationSchema<KafkaRecord> {
    @Override
    public void deserialize(ConsumerRecord<byte[], byte[]> it, Collector<KafkaRecord> out) {
      // A tombstone is no event, and no mistake either.
      if (it.value() == null) {
        return;
      }
      out.collect(
          new KafkaRecord(
              it.key(), it.value(), it.topic(), it.partition(), it.offset(), it.timestamp(), ""));
    }

    @Override
    public TypeInformation<KafkaRecord> getProducedType() {
      return TypeInformation.of(KafkaRecord.class);
    }
  }
}
