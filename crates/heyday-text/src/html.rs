//! The text of a post in HTML, as Mastodon and feeds give it.

use std::borrow::Cow;
use std::convert::Infallible;

use html5gum::emitters::callback::CallbackEmitter;
use html5gum::emitters::callback::CallbackEvent::{
    self, AttributeName, AttributeValue, EndTag, OpenStartTag,
};
use html5gum::{Span, Tokenizer};

/// The elements that begin a line of their own. Any other may lie within a word, as in `#<span>Tag</span>`.
const BLOCKS: &str = "address article aside blockquote body br dd details div dl dt figcaption figure footer \
    h1 h2 h3 h4 h5 h6 head header hr html li main nav ol p pre section summary table td th title tr ul";

/// The elements whose content a reader does not see.
const HIDDEN: [&[u8]; 4] = [b"script", b"style", b"iframe", b"noscript"];

fn is_block(name: &[u8]) -> bool {
    BLOCKS.split(' ').any(|block| name.eq_ignore_ascii_case(block.as_bytes()))
}

pub(crate) fn is_html(text: &str) -> bool {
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
    if is_html(text) { without_markup(text, |_, _, _| {}).into() } else { text.into() }
}

/// The visible text outside of links, and the targets of the links that are no mentions or hashtags.
pub(crate) fn split_links(html: &str) -> (String, Vec<String>) {
    let mut targets = Vec::new();
    let rest = without_markup(html, |target, text, start| {
        if text.get(start..).is_some_and(|label| !label.trim_start().starts_with(['#', '＃', '@'])) {
            targets.push(target);
        }
        text.truncate(start);
        text.push('\n');
    });
    (rest, targets)
}

/// At the end of each link, `end_link` gets its target, the text so far, and where the link's own text starts.
fn without_markup(html: &str, mut end_link: impl FnMut(String, &mut String, usize)) -> String {
    let mut text = String::with_capacity(html.len());
    let mut is_hidden = false;
    let mut is_target = false;
    let mut link: Option<(String, usize)> = None;
    let mut emitter = CallbackEmitter::new(|event: CallbackEvent<'_>, _: Span<()>| {
        match event {
            CallbackEvent::String { value } if !is_hidden => {
                // A line break in the source shows as a space, and so does not end a phrase.
                let piece = String::from_utf8_lossy(value);
                text.extend(piece.chars().map(|c| if c.is_ascii_whitespace() { ' ' } else { c }));
            }
            OpenStartTag { name: b"a" } if !is_hidden => link = Some((String::new(), text.len())),
            AttributeName { name } => is_target = name == b"href",
            AttributeValue { value } if is_target && let Some((target, _)) = &mut link => {
                *target = String::from_utf8_lossy(value).into();
            }
            EndTag { name: b"a" } if let Some((target, start)) = link.take() => {
                end_link(target, &mut text, start)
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
