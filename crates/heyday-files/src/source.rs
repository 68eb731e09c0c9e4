//! A run's inputs: files and standard input. Each can be opened as blocks of rows, and knows how far it has been read.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use heyday_input::{Blocks, Error, Format, Origin, Pace, Spec, decode_as};

use crate::Pass;

/// Turns a Parquet file into JSON lines with the named fields, and reports the share of it that has been read.
/// The caller supplies it, since only some builds can read Parquet.
pub type ParquetReader = fn(&Source, Box<dyn Read + Send>, &Spec) -> Result<Box<dyn Read + Send>>;

pub struct Source {
    pub origin: Origin,
    /// `None` for standard input.
    pub path: Option<PathBuf>,
    /// The size of a regular file. Anything else can be read only once.
    pub size: Option<u64>,
    read_bytes: Arc<AtomicU64>,
    read_parquet: ParquetReader,
}

impl Source {
    /// Fails at once for a missing file, rather than after reading the others.
    pub fn all(paths: Vec<PathBuf>, read_parquet: ParquetReader) -> Result<Vec<Self>> {
        let paths = if paths.is_empty() { vec!["-".into()] } else { paths };
        paths.into_iter().enumerate().map(|(index, path)| Self::new(index, path, read_parquet)).collect()
    }

    fn new(index: usize, path: PathBuf, read_parquet: ParquetReader) -> Result<Self> {
        let (name, path, size) = if path.as_os_str() == "-" {
            ("standard input".into(), None, None)
        } else {
            let name = path.display().to_string();
            let metadata = fs::metadata(&path).context(name.clone())?;
            ensure!(!metadata.is_dir(), "{name}: this is a folder; name the files in it");
            (name, Some(path), metadata.is_file().then_some(metadata.len()))
        };
        Ok(Self { origin: Origin { index, name }, path, size, read_bytes: Arc::default(), read_parquet })
    }

    /// The path, unless the source can be read only once.
    pub fn regular_file(&self) -> Option<&Path> {
        self.size.and(self.path.as_deref())
    }

    /// How far the latest read has come, before decompression.
    pub fn read_bytes(&self) -> u64 {
        self.read_bytes.load(Ordering::Relaxed)
    }

    /// For a reader that goes by its own count.
    pub fn progress(&self) -> impl Fn(f64) + Send + 'static {
        let (read_bytes, size) = (self.read_bytes.clone(), self.size.unwrap_or(0) as f64);
        move |share| read_bytes.store((share * size) as u64, Ordering::Relaxed)
    }

    fn is_parquet(&self, spec: &Spec) -> bool {
        let (path, mut head) = (self.path.as_ref().filter(|_| self.size.is_some()), [0; 5]);
        let mut has_magic = |path| {
            File::open(path).and_then(|mut file| file.read_exact(&mut head)).is_ok() && head == *b"PAR1\x15"
        };
        let is_named = self.origin.name.to_ascii_lowercase().ends_with(".parquet");
        spec.format
            .map_or_else(|| is_named || path.is_some_and(&mut has_magic), |format| format == Format::Parquet)
    }

    /// Its rows from the start.
    pub fn blocks(
        &self,
        spec: &Arc<Spec>,
        pace: Pace,
        pass: Pass,
        zstd_window_bytes: usize,
    ) -> Result<Blocks, Error> {
        let blame = |cause| Error::Read { file: self.origin.name.clone(), cause };
        let raw = self.open(pass).map_err(blame)?;
        let (text, spec) = match self.is_parquet(spec) {
            true => {
                let lines = (self.read_parquet)(self, Box::new(raw), spec)
                    .map_err(|error| io::Error::other(error.to_string()));
                (lines, Arc::new(Spec { format: Some(Format::JsonLines), ..Spec::clone(spec) }))
            }
            false => (decode_as(raw, zstd_window_bytes, spec.encoding), spec.clone()),
        };
        Ok(Blocks::new(text.map_err(blame)?, self.origin.clone(), spec, pace))
    }

    /// Opens it from the start.
    pub(crate) fn open(&self, pass: Pass) -> io::Result<impl Read + Send + 'static> {
        let reader: Box<dyn Read + Send> = match &self.path {
            Some(path) => Box::new(File::open(path)?),
            None => Box::new(io::stdin()),
        };
        let earlier = self.read_bytes.swap(0, Ordering::Relaxed);
        let reader = reader.take(if pass == Pass::Second { earlier } else { u64::MAX });
        Ok(Counted { reader, read_bytes: self.read_bytes.clone() })
    }
}

struct Counted<R> {
    reader: R,
    read_bytes: Arc<AtomicU64>,
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.reader.read(buffer)?;
        self.read_bytes.fetch_add(read as u64, Ordering::Relaxed);
        Ok(read)
    }
}
