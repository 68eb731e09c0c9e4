package heyday.flink;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichFilterFunction;
import org.apache.kafka.clients.consumer.Consumer;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.common.TopicPartition;
import org.slf4j.Logger;
import org.slf4j.LoggerFactory;

/** Drops the events of banned users, whom servers name in a compacted topic. */
final class Bans extends RichFilterFunction<Event> {
  private static final long serialVersionUID = 1;
  private static final Logger LOG = LoggerFactory.getLogger(Bans.class);
  private static final ObjectMapper JSON = new ObjectMapper();
  private static final Duration POLL = Duration.ofMillis(200);
  private static final int VERSION = 1;

  private record Ban(boolean banned, long time) {}

  private final Options options;
  private transient Map<String, Ban> users;
  private transient Consumer<byte[], byte[]> consumer;
  private transient Thread thread;
  private transient volatile RuntimeException failure;

  Bans(Options options) {
    this.options = options;
  }

  /** Returns once it has read all existing bans. */
  @Override
  public void open(OpenContext context) {
    users = new ConcurrentHashMap<>();
    consumer = Clients.consumer(options);
    TopicPartition partition = new TopicPartition(options.bans(), 0);
    consumer.assign(List.of(partition));
    consumer.seekToBeginning(List.of(partition));
    long end = consumer.endOffsets(List.of(partition)).get(partition);
    while (consumer.position(partition) < end) {
      consumer.poll(POLL).forEach(this::add);
    }
    thread = new Thread(this::follow, "heyday bans");
    thread.setDaemon(true);
    thread.start();
  }

  private void follow() {
    try {
      while (true) {
        consumer.poll(POLL).forEach(this::add);
      }
    } catch (RuntimeException ended) {
      failure = ended;
    }
  }

  private void add(ConsumerRecord<byte[], byte[]> record) {
    JsonNode json = parse(record.value());
    if (json.path("version").asInt() > VERSION) {
      throw new IllegalStateException(record.topic() + " was written by a newer heyday");
    }
    if (record.key() == null || !json.path("banned").isBoolean() || !json.has("time")) {
      LOG.warn("offset {} of {} is no ban", record.offset(), record.topic());
      return;
    }
    // A replica that is behind may repeat an older command.
    users.merge(
        new String(record.key(), StandardCharsets.UTF_8),
        new Ban(json.get("banned").asBoolean(), json.get("time").asLong()),
        (known, ban) -> ban.time() >= known.time() ? ban : known);
  }

  private static JsonNode parse(byte[] value) {
    try {
      return value == null ? JSON.missingNode() : JSON.readTree(value);
    } catch (IOException bad) {
      return JSON.missingNode();
    }
  }

  @Override
  public boolean filter(Event event) {
    if (failure != null) {
      throw failure;
    }
    Ban ban = users.isEmpty() ? null : users.get(event.user());
    return ban == null || !ban.banned();
  }

  @Override
  public void close() throws InterruptedException {
    if (thread != null) {
      consumer.wakeup();
      thread.join();
    }
    if (consumer != null) {
      consumer.close();
    }
  }
}
