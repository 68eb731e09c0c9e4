package heyday.flink;

import java.time.Duration;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.PrimitiveArrayTypeInfo;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.configuration.StateRecoveryOptions;
import org.apache.flink.core.execution.CheckpointingMode;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.SingleOutputStreamOperator;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.kafka.clients.producer.ProducerRecord;

/** Does the work of {@code heyday worker} on Flink: from a topic of events to one of summaries. */
public final class Job {
  private static final Duration CHECKPOINTS = Duration.ofSeconds(30);

  private Job() {}

  /** Submits the job. */
  public static void main(String[] arguments) throws Exception {
    Options options = Options.of(arguments);
    Topics.makeMissing(options);
    StreamExecutionEnvironment flink = StreamExecutionEnvironment.getExecutionEnvironment();
    if (flink.getConfiguration().getOptional(StateRecoveryOptions.SAVEPOINT_PATH).isEmpty()) {
      Topics.refuseRepeats(options);
    }
    if (!flink.getCheckpointConfig().isCheckpointingEnabled()) {
      flink.enableCheckpointing(CHECKPOINTS.toMillis());
    }
    flink.getCheckpointConfig().setCheckpointingConsistencyMode(CheckpointingMode.EXACTLY_ONCE);
    flink.getConfig().enableObjectReuse();

    SingleOutputStreamOperator<Event> events =
        flink
            .fromSource(Topics.source(options), WatermarkStrategy.noWatermarks(), options.topic())
            .uid("source")
            .process(new Reader(options))
            .name("read");
    DataStream<Sum> capped =
        options.perUser() > 0
            ? events.keyBy(Cap::key).map(new Cap(options.perUser())).uid("cap").name("cap")
            : events.map(Event::sum);
    // The first stage keeps a viral item from swamping the one task that has it in the second.
    capped
        .transform("add here", TypeInformation.of(Sum.class), new Stage<>(sums -> sums))
        .keyBy(Sum::item)
        .transform(
            "add by item",
            PrimitiveArrayTypeInfo.BYTE_PRIMITIVE_ARRAY_TYPE_INFO,
            new Stage<>(sums -> Parcels.of(sums, options)))
        .sinkTo(
            Topics.sink(
                options,
                options.summaries(),
                (parcel, context, time) -> new ProducerRecord<>(options.summaries(), parcel)))
        .uid("summaries");
    events
        .getSideOutput(Reader.DEAD)
        .sinkTo(
            Topics.sink(
                options,
                options.deadLetters(),
                (letter, context, time) -> letter.to(options.deadLetters())))
        .uid("dead letters");
    flink.execute("heyday: " + options.topic());
  }
}
