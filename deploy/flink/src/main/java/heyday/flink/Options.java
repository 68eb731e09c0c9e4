package heyday.flink;

import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.Serializable;
import java.io.StringReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.TreeSet;
import org.apache.flink.util.ParameterTool;
import org.apache.flink.util.TimeUtils;

/**
 * The job's flags, checked. docs/scaling.md explains them.
 *
 * @param reachMillis how far back a new job starts, or -1 for the beginning
 * @param perUser 0 for no cap
 * @param fromGroupOffsets whether to start from those although there may be a checkpoint
 */
record Options(
    Properties kafka,
    String topic,
    String group,
    String summaries,
    String deadLetters,
    long reachMillis,
    boolean posts,
    Places places,
    List<String> scopes,
    Set<String> stopWords,
    float maxBotScore,
    int perUser,
    boolean fromGroupOffsets)
    implements Serializable {
  private static final int MAX_SCOPES = 16;

  static void require(boolean holds, String otherwise) {
    if (!holds) {
      throw new IllegalArgumentException(otherwise);
    }
  }

  static Options of(String... arguments) throws IOException {
    Map<String, String> flags = new HashMap<>(ParameterTool.fromArgs(arguments).toMap());
    String brokers = flags.remove("kafka-brokers");
    String topic = flags.remove("kafka-topic");
    String group = flags.remove("kafka-group");
    require(
        brokers != null && topic != null && group != null,
        "give --kafka-brokers, --kafka-topic and --kafka-group");
    Properties kafka = new Properties();
    kafka.load(new StringReader(file(flags.remove("kafka-settings"), "")));
    kafka.put("bootstrap.servers", brokers);
    boolean posts = flags.remove("posts") != null;
    String reach = take(flags, "kafka-reach", "7d");
    String scopes = take(flags, "scopes", "");
    Set<String> stopWords = new TreeSet<>();
    for (String word : take(flags, "stop-words", "").split(",")) {
      String text = Fold.trim(word);
      stopWords.add(text.startsWith("#") ? Fold.term("#", text.substring(1)) : Fold.term("", text));
    }
    Options options =
        new Options(
            kafka,
            topic,
            group,
            take(flags, "kafka-summaries", topic + ".summaries"),
            take(flags, "kafka-dead-letters", topic + ".dead"),
            reach.equals("all") ? -1 : TimeUtils.parseDuration(reach).toMillis(),
            posts,
            new Places(new ObjectMapper().readTree(file(flags.remove("places"), Places.BUILT_IN))),
            scopes.isEmpty() ? List.of() : List.of(scopes.split(",")),
            stopWords,
            Float.parseFloat(take(flags, "max-bot-score", "0.7")),
            Integer.parseInt(take(flags, "per-user", posts ? "3" : "0")),
            flags.remove("from-group-offsets") != null);
    require(flags.isEmpty(), "there are no such flags: " + new TreeSet<>(flags.keySet()));
    require(options.scopes.size() <= MAX_SCOPES, "--scopes may name 16 fields at most");
    require(!scopes.contains("="), "the name of a scope cannot have `=`");
    require(
        options.maxBotScore >= 0 && options.maxBotScore <= 1, "--max-bot-score is from 0 to 1");
    return options;
  }

  String bans() {
    return summaries + ".bans";
  }

  private static String take(Map<String, String> flags, String name, String fallback) {
    String given = flags.remove(name);
    return given == null ? fallback : given;
  }

  private static String file(String path, String fallback) throws IOException {
    return path == null ? fallback : Files.readString(Path.of(path));
  }
}
