//! The DataFusion operators that a recount is made of. They are put together by hand, since there are thousands of
//! small queries of a few fixed shapes.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use datafusion::execution::memory_pool::FairSpillPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::functions_aggregate::min_max::max_udaf;
use datafusion::functions_aggregate::sum::sum_udaf;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::col;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use datafusion::prelude::SessionConfig;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;

use crate::objects::wait;

/// What one thread's operators may hold. Past that they spill.
pub(crate) fn context(bytes: usize, scratch: &Path) -> Result<Arc<TaskContext>> {
    let runtime = RuntimeEnvBuilder::new()
        .with_memory_pool(Arc::new(FairSpillPool::new(bytes)))
        .with_temp_file_path(scratch)
        .with_max_temp_directory_size(u64::MAX)
        .with_max_spill_merge_fan_in(16)
        .build_arc()?;
    let config = SessionConfig::new().with_sort_spill_reservation_bytes(bytes / 16);
    Ok(Arc::new(TaskContext::default().with_session_config(config).with_runtime(runtime)))
}

struct Batches(SchemaRef, Mutex<Option<SendableRecordBatchStream>>);

impl fmt::Debug for Batches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Batches")
    }
}

impl PartitionStream for Batches {
    fn schema(&self) -> &SchemaRef {
        &self.0
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        self.1.lock().take().expect("a plan runs once")
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Aggregate {
    Sum,
    Max,
}

pub(crate) struct Plan(pub Arc<dyn ExecutionPlan>);

impl Plan {
    pub fn of(
        schema: SchemaRef,
        batches: impl Iterator<Item = Result<RecordBatch>> + Send + 'static,
    ) -> Result<Self> {
        let batches =
            stream::iter(batches.map(|batch| batch.map_err(|error| DataFusionError::External(error.into()))));
        let batches = Box::pin(RecordBatchStreamAdapter::new(schema.clone(), batches));
        let source = Arc::new(Batches(schema.clone(), Mutex::new(Some(batches))));
        Ok(Self(Arc::new(StreamingTableExec::try_new(schema, vec![source], None, [], false, None)?)))
    }

    /// The result has the keys and then the values, under the same names.
    pub fn group(self, keys: &[&str], values: &[(&str, Aggregate)]) -> Result<Self> {
        let schema = self.0.schema();
        let key = |&name: &&str| Ok((col(name, &schema)?, name.to_owned()));
        let value = |&(name, aggregate): &(&str, Aggregate)| {
            let function = match aggregate {
                Aggregate::Sum => sum_udaf(),
                Aggregate::Max => max_udaf(),
            };
            let builder = AggregateExprBuilder::new(function, vec![col(name, &schema)?]);
            Ok(Arc::new(builder.schema(schema.clone()).alias(name).build()?))
        };
        let keys = PhysicalGroupBy::new_single(keys.iter().map(key).collect::<Result<_>>()?);
        let filters = vec![None; values.len()];
        let values = values.iter().map(value).collect::<Result<_>>()?;
        Ok(Self(Arc::new(AggregateExec::try_new(
            AggregateMode::Single,
            keys,
            values,
            filters,
            self.0,
            schema,
        )?)))
    }

    pub fn sort(self, keys: &[&str]) -> Result<Self> {
        let key = |name: &&str| Ok(PhysicalSortExpr::new_default(col(name, &self.0.schema())?));
        let ordering =
            LexOrdering::new(keys.iter().map(key).collect::<Result<Vec<_>>>()?).context("no key")?;
        Ok(Self(Arc::new(SortExec::new(ordering, self.0))))
    }

    pub fn run(
        self,
        context: &Arc<TaskContext>,
        mut visit: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let mut batches = wait(async { self.0.execute(0, context.clone()) })?;
        while let Some(batch) = wait(batches.next()) {
            visit(batch?)?;
        }
        Ok(())
    }
}
