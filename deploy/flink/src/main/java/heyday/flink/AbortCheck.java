package heyday.flink;

import java.util.List;
import java.util.OptionalLong;
import java.util.concurrent.ExecutionException;
import java.util.regex.Pattern;
import org.apache.flink.api.common.functions.RichMapFunction;
import org.apache.flink.runtime.execution.SuppressRestartsException;
import org.apache.flink.runtime.state.FunctionInitializationContext;
import org.apache.flink.runtime.state.FunctionSnapshotContext;
import org.apache.flink.streaming.api.checkpoint.CheckpointedFunction;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.ListTransactionsOptions;
import org.apache.kafka.clients.admin.TransactionListing;
import org.apache.kafka.clients.admin.TransactionState;

/**
 * Fails the job if Kafka has aborted the summaries of the checkpoint that is restored, as it does
 * when they wait too long for their commit. Flink's sink would only log that, and go on without
 * them. It passes summaries on unchanged.
 */
final class AbortCheck extends RichMapFunction<byte[], byte[]> implements CheckpointedFunction {
  private static final long serialVersionUID = 1;

  private final Options options;

  AbortCheck(Options options) {
    this.options = options;
  }

  @Override
  public void initializeState(FunctionInitializationContext context)
      throws ExecutionException, InterruptedException {
    OptionalLong checkpoint = context.getRestoredCheckpointId();
    if (checkpoint.isEmpty() || getRuntimeContext().getTaskInfo().getIndexOfThisSubtask() > 0) {
      return;
    }
    // The sink names a transaction by its task and its checkpoint.
    String prefix = Topics.transactionPrefix(options, options.summaries());
    String ids = Pattern.quote(prefix) + "-\\d+-" + checkpoint.getAsLong();
    ListTransactionsOptions aborted =
        new ListTransactionsOptions()
            .filterStates(List.of(TransactionState.PREPARE_ABORT, TransactionState.COMPLETE_ABORT));
    try (Admin admin = Admin.create(options.kafka())) {
      for (TransactionListing it : admin.listTransactions(aborted).all().get()) {
        if (it.transactionalId().matches(ids)) {
          throw new SuppressRestartsException(
              new IllegalStateException(
                  "Kafka has aborted the transaction "
                      + it.transactionalId()
                      + ", so the summaries of the last checkpoint are lost. To go on all the"
                      + " same, give --from-group-offsets"));
        }
      }
    }
  }

  @Override
  public void snapshotState(FunctionSnapshotContext context) {}

  @Override
  public byte[] map(byte[] aggregate) {
    return aggregate;
  }
}
