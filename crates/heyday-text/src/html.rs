//! The text of a post in HTML, as Mastodon and feeds give it.

use std::borrow::Cow;
use std::convert::Infallible;

use html5gum::emitters::callback::CallbackEmitter;
use html5gum::emitters::callback::CallbackEvent::{self, EndTag, OpenStartTag};
use html5gum::{Span, Tokenizer};

/// The elements that begin a line of their own. Any other may lie within a word, as in `#<span>Tag</span>`.
const BLOCKS: &str = "address article aside blockquote body br dd details div dl dt figcaption figure footer \
    h1 h2 h3 h4 h5 h6 head header hr html li main nav ol p pre section summary table td th title tr ul";

/// The elements whose content a reader does not see.
const HIDDEN: [&[u8]; 4] = [b"script", b"style", b"iframe", b"noscript"];

fn is_block(name: &[u8]) -> bool {
    BLOCKS.split(' ').any(|block| name.eq_ignore_ascii_case(block.as_bytes()))
}

fn is_html(text: &str) -> bool {
    let mut text = text.trim_start();
    while let Some((_, rest)) = text.strip_prefix("<!--").and_then(|comment| comment.split_once("-->")) {
        text = rest.trim_start();
    }
    let Some(tag) = text.strip_prefix('<') else { return false };
    let Some(end) = tag.find(|c: char| c == '>' || c == '/' || c.is_ascii_whitespace()) else { return false };
    let name = &tag[..end];
    (is_block(name.as_bytes()) || name.eq_ignore_ascii_case("!doctype")) && tag.contains('>')
}

/// What a reader sees of a text that begins with a block tag. Any other text is plain, and stays as it is.
#[inline]
pub(crate) fn visible_text(text: &str) -> Cow<'_, str> {
    if is_html(text) { without_markup(text).into() } else { text.into() }
}

fn without_markup(html: &str) -> String {
    let mut text = String::with_capacity(html.len());
    let mut is_hidden = false;
    let mut emitter = CallbackEmitter::new(|event: CallbackEvent<'_>, _: Span<()>| {
        match event {
            CallbackEvent::String { value } if !is_hidden => {
                // A line break in the source shows as a space, and so does not end a phrase.
                let piece = String::from_utf8_lossy(value);
                text.extend(piece.chars().map(|c| if c.is_ascii_whitespace() { ' ' } else { c }));
            }
            OpenStartTag { name } if HIDDEN.contains(&name) => is_hidden = true,
            EndTag { name } if HIDDEN.contains(&name) => is_hidden = false,
            OpenStartTag { name: b"img" } => text.push('\n'),
            OpenStartTag { name } | EndTag { name } if is_block(name) => text.push('\n'),
            _ => {}
        }
        None::<Infallible>
    });
    emitter.naively_switch_states(true);
    let Ok(()) = Tokenizer::new_with_emitter(html, emitter).finish();
    text.trim().into()
}
