package heyday.flink;

import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.stream.Collectors;
import org.apache.flink.api.connector.source.Boundedness;
import org.apache.flink.api.connector.source.ReaderOutput;
import org.apache.flink.api.connector.source.Source;
import org.apache.flink.api.connector.source.SourceEvent;
import org.apache.flink.api.connector.source.SourceReader;
import org.apache.flink.api.connector.source.SourceReaderContext;
import org.apache.flink.api.connector.source.SplitEnumerator;
import org.apache.flink.api.connector.source.SplitEnumeratorContext;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.KafkaSourceEnumState;
import org.apache.flink.connector.kafka.source.split.KafkaPartitionSplit;
import org.apache.flink.core.io.InputStatus;
import org.apache.flink.core.io.SimpleVersionedSerializer;
import org.apache.flink.runtime.execution.SuppressRestartsException;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;

/**
 * Kafka's source, but it fails the job rather than start a partition before the group's offset.
 * That would count events twice, as from an old savepoint, or one from before workers took over.
 */
record CheckedSource(KafkaSource<KafkaRecord> kafka, Options options)
    implements Source<KafkaRecord, KafkaPartitionSplit, KafkaSourceEnumState> {
  @Override
  public SourceReader<KafkaRecord, KafkaPartitionSplit> createReader(SourceReaderContext context)
      throws Exception {
    return new CheckedReader(kafka.createReader(context), options);
  }

  @Override
  public Boundedness getBoundedness() {
    return kafka.getBoundedness();
  }

  @Override
  public SplitEnumerator<KafkaPartitionSplit, KafkaSourceEnumState> createEnumerator(
      SplitEnumeratorContext<KafkaPartitionSplit> context) throws Exception {
    return kafka.createEnumerator(context);
  }

  @Override
  public SplitEnumerator<KafkaPartitionSplit, KafkaSourceEnumState> restoreEnumerator(
      SplitEnumeratorContext<KafkaPartitionSplit> context, KafkaSourceEnumState state)
      throws Exception {
    return kafka.restoreEnumerator(context, state);
  }

  @Override
  public SimpleVersionedSerializer<KafkaPartitionSplit> getSplitSerializer() {
    return kafka.getSplitSerializer();
  }

  @Override
  public SimpleVersionedSerializer<KafkaSourceEnumState> getEnumeratorCheckpointSerializer() {
    return kafka.getEnumeratorCheckpointSerializer();
  }

  // Its `close` throws whatever Flink's does.
  @SuppressWarnings("try")
  private record CheckedReader(
      SourceReader<KafkaRecord, KafkaPartitionSplit> kafka, Options options)
      implements SourceReader<KafkaRecord, KafkaPartitionSplit> {
    @Override
    public void addSplits(List<KafkaPartitionSplit> splits) {
      Set<TopicPartition> partitions =
          splits.stream().map(KafkaPartitionSplit::getTopicPartition).collect(Collectors.toSet());
      Map<TopicPartition, OffsetAndMetadata> committed;
      try (Consumer<byte[], byte[]> consumer = Clients.consumer(options)) {
        committed = consumer.committed(partitions);
      }
      for (KafkaPartitionSplit split : splits) {
        OffsetAndMetadata counted = committed.get(split.getTopicPartition());
        if (counted != null && Math.max(split.getStartingOffset(), 0) < counted.offset()) {
          throw new SuppressRestartsException(
              new IllegalStateException(
                  "the checkpoint or savepoint is older than the group's offset in "
                      + split.getTopicPartition()
                      + ", so events would count twice. Give the newest savepoint with -s, or"
                      + " after workers --from-group-offsets"));
        }
      }
      kafka.addSplits(splits);
    }

    @Override
    public void start() {
      kafka.start();
    }

    @Override
    public InputStatus pollNext(ReaderOutput<KafkaRecord> output) throws Exception {
      return kafka.pollNext(output);
    }

    @Override
    public CompletableFuture<Void> isAvailable() {
      return kafka.isAvailable();
    }

    @Override
    public List<KafkaPartitionSplit> snapshotState(long checkpoint) {
      return kafka.snapshotState(checkpoint);
    }

    @Override
    public void notifyCheckpointComplete(long checkpoint) throws Exception {
      kafka.notifyCheckpointComplete(checkpoint);
    }

    @Override
    public void notifyCheckpointAborted(long checkpoint) throws Exception {
      kafka.notifyCheckpointAborted(checkpoint);
    }

    @Override
    public void notifyNoMoreSplits() {
      kafka.notifyNoMoreSplits();
    }

    @Override
    public void handleSourceEvents(SourceEvent event) {
      kafka.handleSourceEvents(event);
    }

    @Override
    public void close() throws Exception {
      kafka.close();
    }
  }
}
