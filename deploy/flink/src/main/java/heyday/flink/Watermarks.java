package heyday.flink;

import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.ExecutionException;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.Producer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.PartitionInfo;
import org.apache.kafka.common.TopicPartition;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/**
 * Tells servers how far the job is, and passes summaries on unchanged.
 *
 * <p>Its first task notes the topic's ends, waits until the group's offsets have passed them in
 * every partition, and then writes that time to each partition of the summaries. Flink commits the
 * offsets after a checkpoint, whose summaries therefore come before the watermark.
 */
final class Watermarks extends RichMapFunction<byte[], byte[]> {
  /** The watermark of a new group, which has yet to catch up. */
  static final long NOTHING_YET = 0;

  private static final long serialVersionUID = 1;
  private static final Logger LOG = LoggerFactory.getLogger(Watermarks.class);
  private static final Duration EVERY = Duration.ofSeconds(1);
  private static final Duration POLL = Duration.ofMillis(100);
  private static final int MAX_TARGETS = 256;

  private record Target(long micros, Map<TopicPartition, Long> ends) {}

  private final Options options;
  private transient Thread thread;

  Watermarks(Options options) {
    this.options = options;
  }

  static void write(Producer<byte[], byte[]> producer, String summaries, long micros)
      throws ExecutionException, InterruptedException {
    byte[] watermark = PartialAggregates.watermark(micros);
    for (PartitionInfo it : producer.partitionsFor(summaries)) {
      producer.send(new ProducerRecord<>(summaries, it.partition(), null, watermark)).get();
    }
  }

  @Override
  public void open(OpenContext context) {
    if (getRuntimeContext().getTaskInfo().getIndexOfThisSubtask() == 0) {
      thread = new Thread(this::run, "heyday watermarks");
      thread.setDaemon(true);
      thread.start();
    }
  }

  @Override
  public byte[] map(byte[] aggregate) {
    return aggregate;
  }

  @Override
  public void close() throws InterruptedException {
    if (thread != null) {
      thread.interrupt();
      // Its clients may take minutes to close while the brokers are down.
      thread.join(5 * EVERY.toMillis());
    }
  }

  private void run() {
    try {
      while (true) {
        try (Consumer<byte[], byte[]> consumer = Clients.consumer(options);
            Producer<byte[], byte[]> producer = Clients.producer(options)) {
          follow(consumer, producer);
        } catch (ExecutionException | RuntimeException failure) {
          // Kafka's clients report an interrupt by an exception of their own, and leave it set.
          Thread.sleep(EVERY.toMillis());
          LOG.warn("cannot write watermarks; trying again", failure);
        }
      }
    } catch (InterruptedException closed) {
      LOG.debug("no more watermarks");
    }
  }

  private void follow(Consumer<byte[], byte[]> consumer, Producer<byte[], byte[]> producer)
      throws ExecutionException, InterruptedException {
    List<Target> targets = new ArrayList<>();
    Map<TopicPartition, Long> committed = new HashMap<>();
    long watermark = NOTHING_YET;
    while (true) {
      Thread.sleep(EVERY.toMillis());
      long micros = 1_000 * System.currentTimeMillis();
      Set<TopicPartition> partitions = Clients.partitions(consumer, options.topic());
      if (partitions.isEmpty()) {
        continue;
      }
      if (targets.size() >= MAX_TARGETS) {
        targets.remove(1);
      }
      targets.add(new Target(micros, consumer.endOffsets(partitions)));
      seekToUncounted(consumer, partitions, committed);
      while (!targets.isEmpty() && hasReached(consumer, targets.get(0))) {
        watermark = targets.remove(0).micros();
      }
      // It is repeated, so that a second job can see that this one runs.
      if (watermark != NOTHING_YET) {
        write(producer, options.summaries(), watermark);
      }
    }
  }

  /**
   * Moves the consumer to each partition's first record that is in no checkpoint. That is past the
   * group's offset if only the markers of producers' transactions follow it.
   */
  private static void seekToUncounted(
      Consumer<byte[], byte[]> consumer,
      Set<TopicPartition> partitions,
      Map<TopicPartition, Long> committed) {
    consumer.assign(partitions);
    for (Map.Entry<TopicPartition, OffsetAndMetadata> it :
        consumer.committed(partitions).entrySet()) {
      if (it.getValue() != null) {
        Long next = it.getValue().offset();
        if (!next.equals(committed.put(it.getKey(), next))) {
          consumer.seek(it.getKey(), next);
          consumer.resume(List.of(it.getKey()));
        }
      }
    }
    for (TopicPartition partition : partitions) {
      if (committed.putIfAbsent(partition, -1L) == null) {
        consumer.seekToBeginning(List.of(partition));
      }
    }
    ConsumerRecords<byte[], byte[]> uncounted = consumer.poll(POLL);
    for (TopicPartition partition : uncounted.partitions()) {
      consumer.seek(partition, uncounted.records(partition).get(0).offset());
    }
    consumer.pause(uncounted.partitions());
  }

  private static boolean hasReached(Consumer<?, ?> consumer, Target target) {
    return target.ends().entrySet().stream()
        .allMatch(end -> consumer.position(end.getKey()) >= end.getValue());
  }
}
