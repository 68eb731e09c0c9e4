//! The DataFusion operators that a recount is made of. They are put together by hand, since there are thousands of
//! small queries of a few fixed shapes.

use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result};
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::AggregateUDF;
use datafusion::physical_expr::aggregate::AggregateExprBuilder;
use datafusion::physical_expr::expressions::col;
use datafusion::physical_expr::{LexOrdering, PhysicalSortExpr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use datafusion::physical_plan::sorts::sort::SortExec;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::streaming::{PartitionStream, StreamingTableExec};
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;

use crate::objects::wait;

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
    pub fn group(self, keys: &[&str], values: &[(&str, Arc<AggregateUDF>)]) -> Result<Self> {
        let schema = self.0.schema();
        let key = |&name: &&str| Ok((col(name, &schema)?, name.to_owned()));
        let value = |&(name, ref function): &(&str, Arc<AggregateUDF>)| {
            let builder = AggregateExprBuilder::new(function.clone(), vec![col(name, &schema)?]);
            Ok(Arc::new(builder.schema(schema.clone()).alias(name).build()?))
        };
        let keys = PhysicalGroupBy::new_single(keys.iter().map(key).collect::<Result<_>>()?);
        let filters = vec![None; values.len()];
        let values = values.iter().map(value).collect::<Result<_>>()?;
        let plan = AggregateExec::try_new(AggregateMode::Single, keys, values, filters, self.0, schema)?;
        Ok(Self(Arc::new(plan)))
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
