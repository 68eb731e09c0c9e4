package heyday.flink;

import static heyday.flink.Options.require;

import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.Optional;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.Config;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.errors.AuthorizationException;
import org.apache.kafka.common.errors.InvalidReplicationFactorException;

/** What is checked and made in Kafka before the job is submitted. */
final class Setup {
  private static final String CLEANUP = "cleanup.policy";
  private static final int REPLICAS = 3;
  private static final int IN_SYNC = 2;

  /** A running job writes a watermark several times in this. */
  private static final Duration SILENCE = Duration.ofSeconds(3);

  private Setup() {}

  static void prepareTopics(Options options) throws ExecutionException, InterruptedException {
    try (Admin admin = Admin.create(options.kafka())) {
      Set<String> there = admin.listTopics().names().get();
      String topic = options.topic();
      require(there.contains(topic), "there is no topic " + topic + "; check --kafka-topic");
      require(
          !cleanupPolicy(admin, topic).contains("compact"),
          topic
              + " is compacted, so Kafka drops all but the last record of each key and the counts"
              + " would be too low. Give a topic that has only ever had cleanup.policy=delete");
      // A new server starts a week back.
      make(admin, there, options.summaries(), null, Map.of("retention.ms", "691200000"));
      make(admin, there, options.deadLetters(), null, Map.of());
      make(admin, there, options.bans(), 1, Map.of(CLEANUP, "compact"));
    }
  }

  private static Config settings(Admin admin, ConfigResource.Type type, String name)
      throws ExecutionException, InterruptedException {
    ConfigResource resource = new ConfigResource(type, name);
    try {
      return admin.describeConfigs(List.of(resource)).all().get().get(resource);
    } catch (ExecutionException failure) {
      if (failure.getCause() instanceof AuthorizationException) {
        return new Config(List.of());
      }
      throw failure;
    }
  }

  private static String cleanupPolicy(Admin admin, String topic)
      throws ExecutionException, InterruptedException {
    ConfigEntry policy = settings(admin, ConfigResource.Type.TOPIC, topic).get(CLEANUP);
    require(policy != null, "give this client the right DescribeConfigs on the topic " + topic);
    return policy.value();
  }

  private static int atLeast(int least, ConfigEntry fallback) {
    return fallback == null ? least : Math.max(least, Integer.parseInt(fallback.value()));
  }

  /** Without a number of partitions, the brokers choose. */
  private static void make(
      Admin admin, Set<String> there, String name, Integer partitions, Map<String, String> own)
      throws ExecutionException, InterruptedException {
    Map<String, String> all = new HashMap<>();
    all.put(CLEANUP, "delete");
    all.put("retention.bytes", "-1");
    all.put("unclean.leader.election.enable", "false");
    all.putAll(own);
    if (there.contains(name)) {
      String policy = cleanupPolicy(admin, name);
      require(
          policy.isEmpty() || policy.equals(all.get(CLEANUP)),
          name + " would lose its records; set its cleanup.policy to " + all.get(CLEANUP));
      return;
    }
    String broker = admin.describeCluster().nodes().get().iterator().next().idString();
    Config defaults = settings(admin, ConfigResource.Type.BROKER, broker);
    int inSync = atLeast(IN_SYNC, defaults.get("min.insync.replicas"));
    int replicas = atLeast(REPLICAS, defaults.get("default.replication.factor"));
    // Only the controller knows how many brokers there are, with those that are down.
    for (; ; replicas--) {
      all.put("min.insync.replicas", String.valueOf(Math.max(1, Math.min(inSync, replicas - 1))));
      NewTopic topic =
          new NewTopic(name, Optional.ofNullable(partitions), Optional.of((short) replicas));
      try {
        admin.createTopics(List.of(topic.configs(all))).all().get();
        return;
      } catch (ExecutionException failure) {
        if (replicas == 1 || !(failure.getCause() instanceof InvalidReplicationFactorException)) {
          throw failure;
        }
      }
    }
  }

  /** Refuses a start that could count events twice, or leave some out. */
  static void checkStart(Options options, boolean hasCheckpoint)
      throws ExecutionException, InterruptedException {
    try (Consumer<byte[], byte[]> consumer = Clients.consumer(options)) {
      Collection<OffsetAndMetadata> offsets =
          consumer.committed(Clients.partitions(consumer, options.topic())).values().stream()
              .filter(Objects::nonNull)
              .toList();
      Set<TopicPartition> summaries = Clients.partitions(consumer, options.summaries());
      if (offsets.isEmpty() && !hasCheckpoint) {
        startNewGroup(options, consumer, summaries);
        return;
      }
      Map<TopicPartition, Long> ends = consumer.endOffsets(summaries);
      Thread.sleep(SILENCE.toMillis());
      require(
          ends.equals(consumer.endOffsets(summaries)),
          "another job or a worker is writing " + options.summaries() + "; stop it first");
      // Workers commit their offsets with their summaries, and give them metadata. Flink does
      // neither, so its offsets can be a checkpoint off.
      boolean areOfWorkers = offsets.stream().anyMatch(it -> it.metadata().contains("\"last\""));
      require(
          hasCheckpoint || areOfWorkers || options.fromGroupOffsets(),
          "the group has offsets, but there is no checkpoint to go on from, so events could be"
              + " lost or counted twice. Give the folder for checkpoints that the job had, or its"
              + " savepoint with -s. If the offsets are right, give --from-group-offsets");
    }
  }

  /** It starts days back, so it must be the first to write summaries, and is behind at first. */
  private static void startNewGroup(
      Options options, Consumer<byte[], byte[]> consumer, Set<TopicPartition> summaries)
      throws ExecutionException, InterruptedException {
    require(
        !hasSummaries(consumer, summaries),
        options.summaries()
            + " has summaries, but the group has no offsets, so it would count events twice."
            + " Give the group that wrote them, set this one's offsets with"
            + " kafka-consumer-groups, or give another --kafka-summaries");
    try (Producer<byte[], byte[]> producer = Clients.producer(options)) {
      Watermarks.write(producer, options.summaries(), Watermarks.NOTHING_YET);
    }
  }

  private static boolean hasSummaries(
      Consumer<byte[], byte[]> consumer, Set<TopicPartition> partitions) {
    if (partitions.isEmpty()) {
      return false;
    }
    consumer.assign(partitions);
    consumer.seekToBeginning(partitions);
    Map<TopicPartition, Long> ends = consumer.endOffsets(partitions);
    while (partitions.stream().anyMatch(it -> consumer.position(it) < ends.get(it))) {
      for (ConsumerRecord<byte[], byte[]> record : consumer.poll(Duration.ofMillis(100))) {
        if (!PartialAggregates.isWatermark(record.value())) {
          return true;
        }
      }
    }
    return false;
  }
}
