package heyday.flink;

import java.io.Serializable;
import java.util.List;
import org.apache.flink.streaming.api.operators.AbstractStreamOperator;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/**
 * One stage of adding up. It hands everything on before each checkpoint, so it has no state. It has
 * no windows or watermarks either, so no event is ever too late.
 */
final class SumOperator<T> extends AbstractStreamOperator<T>
    implements OneInputStreamOperator<Sum, T> {
  private static final long serialVersionUID = 1;

  interface Finish<T> extends Serializable {
    List<T> of(List<Sum> sums);
  }

  private final Finish<T> finish;
  private transient SumTable sums;

  SumOperator(Finish<T> finish) {
    this.finish = finish;
  }

  @Override
  public void open() {
    sums = new SumTable();
  }

  @Override
  public void processElement(StreamRecord<Sum> record) {
    sums.add(record.getValue());
    if (sums.isFull()) {
      finish();
    }
  }

  @Override
  public void prepareSnapshotPreBarrier(long checkpoint) {
    finish();
  }

  @Override
  public void finish() {
    finish.of(sums.drain()).forEach(value -> output.collect(new StreamRecord<>(value)));
  }
}
