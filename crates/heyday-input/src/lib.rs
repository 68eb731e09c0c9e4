//! Turns bytes into batches of events. Internal to the `heyday` binary: any release may change it.
//!
//! [`decode`] undoes compression and encodings. [`Blocks`] works out a file's layout and cuts it into blocks of
//! whole rows, which is the only step that must go in order. A [`Parser`] on each thread turns blocks into
//! batches as a [`Spec`] asks, and keeps a [`Report`] of the rows that it had to skip.
//!
//! A server's request is read whole instead, by its stream's [`Schema`].

mod blocks;
mod body;
mod decode;
mod error;
mod explored;
mod fault;
mod format;
mod geoip;
mod layout;
pub mod otlp;
mod parser;
mod places;
mod postponed;
mod report;
mod row;
mod row_reader;
mod simple_rows;
mod spec;
pub mod text;
mod value;

pub use blocks::{Block, Blocks, LastLayout, MAX_ROW_BYTES, Origin, Pace};
pub use body::{BodyReader, Kind, Limits, Parsed, Schema};
pub use decode::{Compression, decode, decode_as};
pub use encoding_rs::Encoding;
pub use error::Error;
pub use format::log::{LinePattern, LogFormat};
pub use geoip::GeoIp;
pub use parser::Parser;
pub use places::{Place, Places};
pub use report::{Cause, Report, Skip};
pub use spec::{Field, Format, Spec};
pub use text::is_active;
pub use value::{DateOrder, Filter, TimeFormat, VISIBILITY, address, length, path, seconds};
