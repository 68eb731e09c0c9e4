//! The inputs named on the command line.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};
use heyday_input::Origin;

pub struct Source {
    pub origin: Origin,
    /// `None` for standard input.
    pub path: Option<PathBuf>,
    /// The size of a regular file. Anything else can be read only once.
    pub size: Option<u64>,
    read_bytes: Arc<AtomicU64>,
}

impl Source {
    /// Fails at once for a missing file, rather than after reading the others.
    pub fn all(paths: Vec<PathBuf>) -> Result<Vec<Self>> {
        let paths = if paths.is_empty() { vec!["-".into()] } else { paths };
        paths.into_iter().enumerate().map(|(index, path)| Self::new(index, path)).collect()
    }

    fn new(index: usize, path: PathBuf) -> Result<Self> {
        let (name, path, size) = if path.as_os_str() == "-" {
            ("standard input".into(), None, None)
        } else {
            let name = path.display().to_string();
            let metadata = fs::metadata(&path).context(name.clone())?;
            ensure!(!metadata.is_dir(), "{name}: this is a folder; name the files in it");
            (name, Some(path), metadata.is_file().then_some(metadata.len()))
        };
        Ok(Self { origin: Origin { index, name }, path, size, read_bytes: Arc::default() })
    }

    /// How far the latest read has come, before decompression.
    pub fn read_bytes(&self) -> u64 {
        self.read_bytes.load(Ordering::Relaxed)
    }

    /// Opens it from the start. A second read stops where the first did, in case the file is growing.
    pub fn open(&self, is_second_read: bool) -> io::Result<impl Read + Send + 'static> {
        let reader: Box<dyn Read + Send> = match &self.path {
            Some(path) => Box::new(File::open(path)?),
            None => Box::new(io::stdin()),
        };
        let earlier = self.read_bytes.swap(0, Ordering::Relaxed);
        let reader = reader.take(if is_second_read { earlier } else { u64::MAX });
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
