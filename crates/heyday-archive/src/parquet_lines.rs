//! Reads any Parquet file as JSON Lines, so that the ordinary input parser can take fields from it. Only the
//! wanted columns are decoded, a small batch of rows at a time.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::sync::Arc;

use anyhow::{Context, Result};
use datafusion::arrow::array::{ArrayRef, AsArray, RecordBatch, StringArray};
use datafusion::arrow::compute::cast;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::json::WriterBuilder;
use datafusion::arrow::json::writer::LineDelimited;
use datafusion::parquet::arrow::ProjectionMask;
use datafusion::parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use datafusion::parquet::file::metadata::RowGroupMetaData;
use heyday_input::text::plain;

const BATCH_ROWS: i64 = 1_024;
const BATCH_BYTES: i64 = 256 << 10;

struct Lines {
    batches: ParquetRecordBatchReader,
    /// Each as it was asked for, and its place in a batch.
    columns: Vec<(String, usize)>,
    text: Cursor<Vec<u8>>,
    progress: Box<dyn FnMut(usize) + Send>,
}

/// Many writers store text without saying so. What is not text is escaped.
fn as_text(column: &ArrayRef) -> Result<ArrayRef> {
    let own = column.data_type();
    let kind = if let DataType::Dictionary(_, values) = own { values } else { own };
    if !kind.is_binary() {
        return Ok(column.clone());
    }
    let text = |bytes: &[u8]| match str::from_utf8(bytes) {
        Ok(text) => text.to_owned(),
        Err(_) => plain(bytes, false).to_string(),
    };
    let binary = cast(column, &DataType::Binary)?;
    Ok(Arc::new(StringArray::from_iter(binary.as_binary::<i32>().iter().map(|bytes| bytes.map(text)))))
}

impl Lines {
    fn fill(&mut self) -> Result<bool> {
        // The decoder trusts some of what a damaged file says.
        let next = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.batches.next()));
        let Some(batch) = next.ok().context("the file is damaged")?.transpose()? else { return Ok(false) };
        let columns = self.columns.iter().map(|(name, at)| Ok((name, as_text(batch.column(*at))?, true)));
        let batch = RecordBatch::try_from_iter_with_nullable(columns.collect::<Result<Vec<_>>>()?)?;
        let mut writer = WriterBuilder::new().with_explicit_nulls(true).build::<_, LineDelimited>(Vec::new());
        writer.write(&batch)?;
        self.text = Cursor::new(writer.into_inner());
        (self.progress)(batch.num_rows());
        Ok(true)
    }
}

impl Read for Lines {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.text.position() == self.text.get_ref().len() as u64
            && self.fill().map_err(io::Error::other)?
        {}
        self.text.read(buffer)
    }
}

/// Only the columns that `fields` name are read: by their names in any case, by the start of a dotted path, or by their
/// numbers from 1. Without any, all are. So is the `optional` one, if it is there. `progress` gets the share that has been read.
pub fn parquet_lines(
    file: File,
    fields: &[&str],
    optional: Option<&str>,
    mut progress: impl FnMut(f64) + Send + 'static,
) -> Result<Box<dyn Read + Send>> {
    let builder = ParquetRecordBatchReaderBuilder::try_new(file)?;
    let names = Vec::from_iter(builder.schema().fields().iter().map(|field| field.name().as_str()));
    let named = |name: &str| {
        let bare = |name: &str| name.to_lowercase().replace([' ', '_', '-'], "");
        let is_alike = |known: &&str| bare(known) == bare(name);
        names.iter().position(|&known| known == name).or_else(|| names.iter().position(is_alike))
    };
    let find = |&field: &&str| {
        let at = field.parse::<usize>().ok().and_then(|number| number.checked_sub(1));
        let numbered = at.filter(|&at| at < names.len()).map(|at| (field.to_owned(), at));
        let mut starts = [field].into_iter().chain(field.rmatch_indices('.').map(|(end, _)| &field[..end]));
        let found = starts.find_map(|start| Some((start.to_owned(), named(start)?))).or(numbered);
        found.with_context(|| format!("there is no field `{field}`; the fields are: {}", names.join(", ")))
    };
    let mut columns = fields.iter().map(find).collect::<Result<Vec<_>>>()?;
    columns.extend(optional.and_then(|name| Some((name.to_owned(), named(name)?))));
    if fields.is_empty() {
        columns.extend(names.iter().zip(0..).map(|(&name, at)| (name.to_owned(), at)));
    }
    columns.sort_by(|a, b| (a.1, &a.0).cmp(&(b.1, &b.0)));
    columns.dedup();
    let mut roots = Vec::from_iter(columns.iter().map(|&(_, at)| at));
    roots.dedup();
    for (_, at) in &mut columns {
        *at = roots.partition_point(|root| root < at);
    }

    let all = builder.metadata().file_metadata().num_rows().max(1) as f64;
    let mut done = 0;
    let progress = Box::new(move |rows| {
        done += rows;
        progress((done as f64 / all).min(1.0))
    });
    let mask = ProjectionMask::roots(builder.parquet_schema(), roots);
    let row_bytes = |group: &RowGroupMetaData| {
        let read = group.columns().iter().enumerate().filter(|&(leaf, _)| mask.leaf_included(leaf));
        // A dictionary makes a column smaller than its values are.
        let bytes =
            read.map(|(_, it)| it.uncompressed_size().max(it.unencoded_byte_array_data_bytes().unwrap_or(0)));
        bytes.fold(0, i64::saturating_add) / group.num_rows().max(1)
    };
    let rows = BATCH_BYTES / builder.metadata().row_groups().iter().map(row_bytes).fold(1, i64::max);
    let batches =
        builder.with_projection(mask).with_batch_size(rows.clamp(1, BATCH_ROWS) as usize).build()?;
    Ok(Box::new(Lines { batches, columns, text: Cursor::default(), progress }))
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn long_rows_are_read_a_few_at_a_time() {
        let texts = StringArray::from_iter_values(std::iter::repeat_n("x".repeat(100_000), 100));
        let batch = RecordBatch::try_from_iter([("text", Arc::new(texts) as _)]).unwrap();
        let mut file = tempfile::tempfile().unwrap();
        let (sender, shares) = std::sync::mpsc::channel();
        file.write_all(&crate::archive::to_bytes(batch.schema(), &[batch]).unwrap()).unwrap();
        let mut lines = parquet_lines(file, &[], None, move |share| sender.send(share).unwrap()).unwrap();
        assert_eq!(io::copy(&mut lines, &mut io::sink()).unwrap(), 100 * 100_012);
        assert_eq!(shares.try_iter().count(), 50);
    }
}
