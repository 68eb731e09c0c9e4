package heyday.flink;

import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Properties;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import java.util.stream.Collectors;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.connector.base.DeliveryGuarantee;
import org.apache.flink.connector.kafka.sink.KafkaRecordSerializationSchema;
import org.apache.flink.connector.kafka.sink.KafkaSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.connector.kafka.source.reader.deserializer.KafkaRecordDeserializationSchema;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetResetStrategy;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/** Reading and writing Kafka, exactly once. */
final class Topics {
  /** The most that brokers allow by default. A job that is down for longer loses a checkpoint. */
  private static final String TRANSACTION_MILLIS = "900000";

  private Topics() {}

  static void makeMissing(Options options) throws ExecutionException, InterruptedException {
    try (Admin admin = Admin.create(options.kafka())) {
      Collection<String> there = admin.listTopics().names().get();
      Options.require(there.contains(options.topic()), "there is no topic " + options.topic());
      // A new server starts a week back.
      NewTopic summaries = topic(options.summaries()).configs(Map.of("retention.ms", "691200000"));
      List<NewTopic> both = List.of(summaries, topic(options.deadLetters()));
      List<NewTopic> missing = both.stream().filter(it -> !there.contains(it.name())).toList();
      admin.createTopics(missing).all().get();
    }
  }

  /** A group without offsets starts days back, so it must be the first to write these summaries. */
  static void refuseRepeats(Options options) {
    Properties settings = new Properties();
    settings.putAll(options.kafka());
    settings.put("group.id", options.group());
    settings.put("enable.auto.commit", "false");
    settings.put("isolation.level", "read_committed");
    try (Consumer<byte[], byte[]> consumer =
        new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
      Options.require(
          consumer.committed(partitions(consumer, options.topic())).values().stream()
                  .anyMatch(Objects::nonNull)
              || isEmpty(consumer, partitions(consumer, options.summaries())),
          options.summaries()
              + " has summaries, but the group has no offsets, so it would count events twice."
              + " Give the group that wrote them, set this one's offsets with"
              + " kafka-consumer-groups, or give another --kafka-summaries");
    }
  }

  private static Set<TopicPartition> partitions(Consumer<?, ?> consumer, String topic) {
    return consumer.partitionsFor(topic).stream()
        .map(it -> new TopicPartition(topic, it.partition()))
        .collect(Collectors.toSet());
  }

  private static boolean isEmpty(Consumer<?, ?> consumer, Set<TopicPartition> partitions) {
    if (partitions.isEmpty()) {
      return true;
    }
    consumer.assign(partitions);
    consumer.seekToBeginning(partitions);
    Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
    while (partitions.stream().anyMatch(it -> consumer.position(it) < ends.get(it))) {
      if (!consumer.poll(Duration.ofMillis(100)).isEmpty()) {
        return false;
      }
    }
    return true;
  }

  private static NewTopic topic(String name) {
    return new NewTopic(name, Optional.empty(), Optional.empty());
  }

  static KafkaSource<Letter> source(Options options) {
    return KafkaSource.<Letter>builder()
        .setProperties(options.kafka())
        .setProperty("isolation.level", "read_committed")
        .setProperty("partition.discovery.interval.ms", "10000")
        .setTopics(options.topic())
        .setGroupId(options.group())
        .setStartingOffsets(new Start(options.reachMillis()))
        .setDeserializer(new Whole())
        .build();
  }

  static <T> KafkaSink<T> sink(
      Options options, String topic, KafkaRecordSerializationSchema<T> records) {
    return KafkaSink.<T>builder()
        .setProperty("transaction.timeout.ms", TRANSACTION_MILLIS)
        .setProperty("compression.type", "lz4")
        .setKafkaProducerConfig(options.kafka())
        .setDeliveryGuarantee(DeliveryGuarantee.EXACTLY_ONCE)
        .setTransactionalIdPrefix(options.group() + "-" + topic)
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

  private record Whole() implements KafkaRecordDeserializationSchema<Letter> {
    @Override
    public void deserialize(ConsumerRecord<byte[], byte[]> it, Collector<Letter> out) {
      out.collect(
          new Letter(
              it.key(), it.value(), it.topic(), it.partition(), it.offset(), it.timestamp(), ""));
    }

    @Override
    public TypeInformation<Letter> getProducedType() {
      return TypeInformation.of(Letter.class);
    }
  }
}
