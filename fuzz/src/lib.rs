//! What the targets for the parsers share.

use std::io::Cursor;
use std::sync::Arc;

use heyday_input::{Block, Blocks, Error, Origin, Pace, Parser, Spec};

/// Reads `text`, checks that every batch is well formed, and returns the number of rows used or skipped.
pub fn read(text: &[u8], spec: Spec) -> Result<u64, Error> {
    let (spec, origin) = (Arc::new(spec), Origin { index: 0, name: "fuzz".into() });
    let mut blocks = Blocks::new(Box::new(Cursor::new(text.to_vec())), origin, spec.clone(), Pace::Full);
    let (mut parser, mut block) = (Parser::new(spec.clone()), Block::default());
    while blocks.next(&mut block)? {
        parser.parse(&mut block, i64::MAX / 2, &mut |batch| {
            let rows = batch.rows();
            assert_eq!(batch.weights.len(), if spec.weight.is_some() { rows } else { 0 });
            assert!(batch.times.len() == rows || !spec.needs_time && batch.times.is_empty());
            assert!(batch.scopes.iter().all(|(scope, _)| !scope.value_bytes().is_empty()));
            assert!(spec.keys.is_empty() || batch.items.iter().all(|key| !key.is_empty()));
            Ok::<(), Error>(())
        })?;
    }
    parser.settle(parser.date_order(), &mut |_| Ok::<(), Error>(()))?;
    Ok(parser.report().usable() + parser.report().skipped())
}
