package heyday.flink;

import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.PrimitiveArrayTypeInfo;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.StateRecoveryOptions;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.SingleOutputStreamOperator;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.kafka.clients.producer.ProducerRecord;

/** Does the work of {@code heyday worker} on Flink: from a topic of events to one of summaries. */
public final class Job {
  private Job() {}

  /** Submits the job. */
  public static void main(String[] arguments) throws Exception {
    Options options = Options.of(arguments);
    StreamExecutionEnvironment flink = StreamExecutionEnvironment.getExecutionEnvironment();
    Configuration settings = Checkpoints.settings(flink.getConfiguration(), options);
    Setup.prepareTopics(options);
    Setup.checkStart(options, settings.contains(StateRecoveryOptions.SAVEPOINT_PATH));
    flink.configure(settings);
    flink.getConfig().enableObjectReuse();

    SingleOutputStreamOperator<Event> events =
        flink
            .fromSource(
                new CheckedSource(Topics.source(options), options),
                WatermarkStrategy.noWatermarks(),
                options.topic(),
                TypeInformation.of(KafkaRecord.class))
            .uid("source")
            .process(new RecordParser(options))
            .name("read");
    DataStream<Event> allowed = events.filter(new Bans(options)).name("bans");
    DataStream<Sum> capped =
        options.perUser() > 0
            ? allowed.keyBy(Cap::key).map(new Cap(options.perUser())).uid("cap").name("cap")
            : allowed.map(Event::sum);
    // The first stage keeps a viral item from swamping the one task that has it in the second.
    capped
        .transform("add here", TypeInformation.of(Sum.class), new SumOperator<>(sums -> sums))
        .keyBy(Sum::item)
        .transform(
            "add by item",
            PrimitiveArrayTypeInfo.BYTE_PRIMITIVE_ARRAY_TYPE_INFO,
            new SumOperator<>(sums -> PartialAggregates.of(sums, options)))
        .map(new AbortCheck(options))
        .name("check for aborts")
        .map(new Watermarks(options))
        .name("watermarks")
        .sinkTo(
            Topics.sink(
                options,
                options.summaries(),
                (aggregate, context, time) ->
                    new ProducerRecord<>(options.summaries(), aggregate)))
        .uid("summaries");
    events
        .getSideOutput(RecordParser.DEAD_LETTERS)
        .sinkTo(
            Topics.sink(
                options,
                options.deadLetters(),
                (record, context, time) -> record.toDeadLetter(options.deadLetters())))
        .uid("dead letters");
    flink.execute("heyday: " + options.topic());
  }
}
