//! The temporary files between a server and its child: any number of summaries, and then one message, in
//! MessagePack. The summaries may not all fit in memory, so they are written and read one at a time.

use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, Write};

use anyhow::{Context, Result, ensure};
use heyday_core::{Bucket, Resolution};
use heyday_sketch::Summary;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

/// Ends with the format's version, since the program may have been replaced after the server started.
const MAGIC: [u8; 4] = *b"HDJ\x02";

pub(crate) type ScopeSummary = (Bucket, String, Summary);

#[derive(Serialize, Deserialize)]
enum Entry<T> {
    Summary { resolution: usize, number: i64, scope: String, bytes: ByteBuf },
    Message(T),
}

pub(crate) struct Writer<W: Write>(BufWriter<W>);

impl<W: Write> Writer<W> {
    pub fn new(out: W) -> Result<Self> {
        let mut out = BufWriter::new(out);
        out.write_all(&MAGIC)?;
        Ok(Self(out))
    }

    pub fn add(&mut self, bucket: Bucket, scope: &str, summary: &Summary) -> Result<()> {
        let entry = Entry::<()>::Summary {
            resolution: bucket.resolution as usize,
            number: bucket.number,
            scope: scope.into(),
            bytes: summary.to_bytes().into(),
        };
        Ok(rmp_serde::encode::write_named(&mut self.0, &entry)?)
    }

    pub fn finish(mut self, message: &impl Serialize) -> Result<()> {
        rmp_serde::encode::write_named(&mut self.0, &Entry::Message(message))?;
        Ok(self.0.flush()?)
    }
}

/// The message is needed first, so the file is read twice.
pub fn read<T: DeserializeOwned>(file: File) -> Result<(T, impl Iterator<Item = Result<ScopeSummary>>)> {
    let mut file = BufReader::new(file);
    start(&mut file)?;
    let message = loop {
        if let Entry::Message(message) = rmp_serde::from_read(&mut file)? {
            break message;
        }
    };
    start(&mut file)?;
    Ok((message, std::iter::from_fn(move || next_summary::<T>(&mut file).transpose()).fuse()))
}

fn start(file: &mut BufReader<File>) -> Result<()> {
    let mut magic = [0; MAGIC.len()];
    file.rewind()?;
    file.read_exact(&mut magic)?;
    ensure!(magic == MAGIC, "the server and its child are different versions of heyday; restart the server");
    Ok(())
}

fn next_summary<T: DeserializeOwned>(file: &mut BufReader<File>) -> Result<Option<ScopeSummary>> {
    let Entry::<T>::Summary { resolution, number, scope, bytes } = rmp_serde::from_read(file)? else {
        return Ok(None);
    };
    let resolution = *Resolution::ALL.get(resolution).context("a temporary file is not what was written")?;
    Ok(Some((Bucket { resolution, number }, scope, Summary::from_bytes(&bytes)?)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Totals;

    #[test]
    fn summaries_and_a_message_with_skipped_fields_read_back() {
        let entry = heyday_sketch::Entry { key: b"tea", lower: 2, upper: 3 };
        let summary = Summary::from_entries(3, 1, [entry]).unwrap();
        let buckets = Resolution::ALL.map(|resolution| Bucket { resolution, number: -7 });
        let file = tempfile::tempfile().unwrap();
        let mut writer = Writer::new(&file).unwrap();
        for bucket in buckets {
            writer.add(bucket, "lang=en", &summary).unwrap();
        }
        let totals = Totals { reach: [("log".into(), [(3, 9)].into())].into(), ..Totals::default() };
        writer.finish(&[Some(Totals::default()), None, Some(totals.clone())]).unwrap();

        let (message, summaries) = read::<[Option<Totals>; 3]>(file).unwrap();
        assert_eq!(message.map(|it| Some(it?.reach)), [Some([].into()), None, Some(totals.reach)]);
        let found = Vec::from_iter(
            summaries.map(Result::unwrap).map(|(bucket, scope, it)| (bucket, scope, it.to_bytes())),
        );
        assert_eq!(found, buckets.map(|bucket| (bucket, "lang=en".to_owned(), summary.to_bytes())));
    }
}
