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
    if !is_html(text) {
        return text.into();
    }
    let without_mention = |link: Link, text: &mut String| {
        let is_tag = link.is_hashtag || text[link.start..].starts_with(['#', '＃']);
        if link.is_mention && !is_tag {
            text.truncate(link.start);
            text.push('\n');
        }
    };
    without_markup(text, without_mention).into()
}

/// The visible text outside of links, and the targets of the links that are no mentions or hashtags.
pub(crate) fn split_links(html: &str) -> (String, Vec<String>) {
    let mut targets = Vec::new();
    let rest = without_markup(html, |link, text| {
        let has_sign = text[link.start..].trim_start().starts_with(['#', '＃', '@']);
        if !(has_sign || link.is_hashtag || link.is_mention) {
            targets.push(link.target);
        }
        text.truncate(link.start);
        text.push('\n');
    });
    (rest, targets)
}

#[derive(Default)]
struct Link {
    target: String,
    /// Where its own text starts.
    start: usize,
    is_hashtag: bool,
    /// It names an account, or the post that is quoted.
    is_mention: bool,
}

impl Link {
    fn read_attribute(&mut self, name: &[u8], value: &[u8]) {
        match name {
            b"href" => self.target = String::from_utf8_lossy(value).into(),
            b"rel" => self.is_hashtag |= has_token(value, "tag"),
            b"class" => {
                self.is_hashtag |= has_token(value, "hashtag");
                self.is_mention |= has_token(value, "mention");
            }
            _ => {}
        }
    }
}

fn has_token(list: &[u8], token: &str) -> bool {
    list.split(u8::is_ascii_whitespace).any(|it| it == token.as_bytes())
}

/// At the end of each link, `end_link` gets it and the text so far.
fn without_markup(html: &str, mut end_link: impl FnMut(Link, &mut String)) -> String {
    let mut text = String::with_capacity(html.len());
    let mut is_hidden = false;
    let mut attribute = Vec::new();
    let mut follows_quote = false;
    let mut link: Option<Link> = None;
    let mut emitter = CallbackEmitter::new(|event: CallbackEvent<'_>, _: Span<()>| {
        match event {
            CallbackEvent::String { value } if !is_hidden => {
                // A line break in the source shows as a space, and so does not end a phrase.
                let piece = String::from_utf8_lossy(value);
                text.extend(piece.chars().map(|c| if c.is_ascii_whitespace() { ' ' } else { c }));
            }
            OpenStartTag { name: b"a" } if !is_hidden => {
                let is_mention = std::mem::take(&mut follows_quote);
                link = Some(Link { start: text.len(), is_mention, ..Link::default() });
            }
            AttributeName { name } => name.clone_into(&mut attribute),
            AttributeValue { value } => match &mut link {
                Some(link) => link.read_attribute(&attribute, value),
                None => follows_quote |= attribute == b"class" && has_token(value, "quote-inline"),
            },
            EndTag { name: b"a" } if let Some(link) = link.take() => end_link(link, &mut text),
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
