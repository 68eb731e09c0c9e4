//! A Parquet file of one row group, with a page for each column.
//!
//! The library's writer hashes, compares and copies every value of every column, which took as long as the rest of a
//! write. Here texts are copied in bulk, dictionaries are given, and an absent column costs nothing.

use anyhow::Result;
use bytes::Bytes;
use datafusion::parquet::basic::{Compression, Encoding, Type, ZstdLevel};
use datafusion::parquet::column::page::{CompressedPage, Page, PageWriter};
use datafusion::parquet::file::metadata::ColumnChunkMetaData;
use datafusion::parquet::file::statistics::Statistics;
use datafusion::parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use datafusion::parquet::schema::types::ColumnDescPtr;
use zstd::bulk::Compressor;

use super::encodings::{put_deltas, put_run, put_small};
use super::parquet::{events_writer, finished_column};

/// Of zstd. Levels that are much faster leave twice the bytes.
const LEVEL: i32 = 1;

pub(super) enum Values<'a> {
    Numbers(&'a [i64]),
    Floats(&'a [f32]),
    /// Their lengths, and their bytes end to end.
    Texts(&'a [i64], &'a [u8]),
    /// A dictionary, and places in it.
    Labels(Vec<&'a str>, &'a [u32]),
}

impl Values<'_> {
    fn len(&self) -> usize {
        match self {
            Self::Numbers(values) | Self::Texts(values, _) => values.len(),
            Self::Floats(values) => values.len(),
            Self::Labels(_, places) => places.len(),
        }
    }
}

/// The values that are there. Unless that is all or none, `present` has a 1 for each of their rows and a 0 for
/// the others.
pub(super) struct Column<'a> {
    pub values: Values<'a>,
    pub present: &'a [u32],
}

impl Column<'_> {
    fn write(
        &self,
        kind: ColumnDescPtr,
        rows: usize,
        Encoder { zstd, data }: &mut Encoder,
    ) -> Result<(Bytes, ColumnChunkMetaData)> {
        let len = self.values.len();
        let mut sink = TrackedWrite::new(Vec::new());
        let mut pages = SerializedPageWriter::new(&mut sink);
        let mut uncompressed_bytes = 0;
        let mut has_dictionary = false;
        data.clear();
        if kind.max_def_level() > 0 {
            data.extend([0; 4]);
            if len == 0 || len == rows {
                put_run(data, rows, u32::from(len > 0), 1);
            } else {
                put_small(data, self.present, 1);
            }
            let levels = (data.len() as u32 - 4).to_le_bytes();
            data[..4].copy_from_slice(&levels);
        }
        let nulls = Some((rows - len) as u64);
        let (encoding, statistics) = match self.values {
            Values::Numbers(values) if kind.physical_type() == Type::INT32 => {
                for &value in values {
                    data.extend((value as i32).to_le_bytes());
                }
                (Encoding::PLAIN, Statistics::int32(None, None, None, nulls, false))
            }
            Values::Numbers(values) => {
                put_deltas(data, values);
                // Readers pass over row groups by their times.
                let times = if kind.name() == "ts" { values } else { &[] };
                let (least, most) = (times.iter().copied().min(), times.iter().copied().max());
                (Encoding::DELTA_BINARY_PACKED, Statistics::int64(least, most, None, nulls, false))
            }
            Values::Floats(values) => {
                for value in values {
                    data.extend(value.to_le_bytes());
                }
                (Encoding::PLAIN, Statistics::float(None, None, None, nulls, false))
            }
            _ if len == 0 => (Encoding::PLAIN, Statistics::byte_array(None, None, None, nulls, false)),
            Values::Texts(lengths, bytes) => {
                put_deltas(data, lengths);
                data.extend_from_slice(bytes);
                (Encoding::DELTA_LENGTH_BYTE_ARRAY, Statistics::byte_array(None, None, None, nulls, false))
            }
            Values::Labels(ref labels, places) => {
                let mut plain = Vec::new();
                for label in labels {
                    plain.extend((label.len() as u32).to_le_bytes());
                    plain.extend_from_slice(label.as_bytes());
                }
                let buf = zstd.compress(&plain)?.into();
                let num_values = labels.len() as u32;
                let page =
                    Page::DictionaryPage { buf, num_values, encoding: Encoding::PLAIN, is_sorted: false };
                uncompressed_bytes +=
                    pages.write_page(CompressedPage::new(page, plain.len()))?.uncompressed_size;
                let width_at = data.len();
                data.push(0);
                data[width_at] = put_small(data, places, num_values - 1);
                has_dictionary = true;
                (Encoding::RLE_DICTIONARY, Statistics::byte_array(None, None, None, nulls, false))
            }
        };
        let page = Page::DataPage {
            buf: zstd.compress(data)?.into(),
            num_values: rows as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        };
        let written = pages.write_page(CompressedPage::new(page, data.len()))?;
        let bytes = Bytes::from(sink.into_inner()?);
        let metadata = ColumnChunkMetaData::builder(kind)
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_encodings(vec![Encoding::PLAIN, Encoding::RLE, encoding])
            .set_num_values(rows as i64)
            .set_total_compressed_size(bytes.len() as i64)
            .set_total_uncompressed_size((uncompressed_bytes + written.uncompressed_size) as i64)
            .set_dictionary_page_offset(has_dictionary.then_some(0))
            .set_data_page_offset(written.offset as i64)
            .set_statistics(statistics)
            .build()?;
        Ok((bytes, metadata))
    }
}

pub(super) struct Encoder {
    zstd: Compressor<'static>,
    /// A page before it is compressed.
    data: Vec<u8>,
}

impl Default for Encoder {
    fn default() -> Self {
        let mut zstd = Compressor::new(LEVEL).expect("zstd has this level");
        // Parquet's own checksums are optional, and few readers look at them.
        zstd.include_checksum(true).expect("zstd has checksums");
        Self { zstd, data: Vec::new() }
    }
}

impl Encoder {
    /// The columns are those of the events' schema.
    pub fn encode(&mut self, rows: usize, columns: &[Column<'_>]) -> Result<Vec<u8>> {
        let mut writer = events_writer(Vec::new())?;
        let kinds = writer.schema_descr().columns().to_vec();
        let mut group = writer.next_row_group()?;
        for (column, kind) in columns.iter().zip(kinds) {
            let (bytes, metadata) = column.write(kind, rows, self)?;
            group.append_column(&bytes, finished_column(metadata, rows as u64))?;
        }
        group.close()?;
        let mut file = writer.into_inner()?;
        file.shrink_to_fit();
        Ok(file)
    }
}
