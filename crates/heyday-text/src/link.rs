//! The links that people share. A link is counted under one form, which a browser would open. Nothing here fetches it.

use std::borrow::Cow;

use linkify::{LinkFinder, LinkKind};
use url::{Host, Url};

use crate::pieces::is_letter_or_mark;
use crate::terms::is_unspaced;
use crate::{fold, html};

/// A longer link is left out, as any longer term is.
const MAX_BYTES: usize = 1_024;
/// Of one post. Its later ones are passed over.
pub const MAX_PER_POST: usize = 20;

/// What advertising and newsletter services add to any site's links.
const TRACKING_PREFIXES: [&str; 7] = ["utm_", "mtm_", "hsa_", "_hs", "at_link_", "at_ptr_", "at_campaign"];
const TRACKING: &str = "_ga _gl at_bbc_team at_format at_medium cmpid dclid fbclid gad_source gbraid gclid gclsrc igsh \
    igshid mc_cid mc_eid mkt_tok msclkid oly_anon_id oly_enc_id pk_campaign pk_content pk_keyword pk_kwd pk_medium \
    pk_source ref_src ref_url smid srsltid ttclid twclid vero_id wbraid wt_mc yclid";
/// What some sites' share buttons add, under names that mean something else on other sites.
const TRACKING_BY_SITE: [(&str, &str); 3] = [
    ("youtube.com youtu.be spotify.com", "si feature"),
    ("x.com twitter.com", "s t"),
    ("reddit.com", "share_id"),
];

fn has(words: &str, word: &str) -> bool {
    words.split(' ').any(|known| known == word)
}

/// A host, and each domain that it lies in.
fn domains(host: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(host), |domain| Some(domain.split_once('.')?.1))
}

fn is_tracking(host: &str, parameter: &str) -> bool {
    let name = parameter.split('=').next().unwrap_or_default().to_ascii_lowercase();
    let is_of_site =
        |&(sites, names): &(&str, &str)| has(names, &name) && domains(host).any(|domain| has(sites, domain));
    TRACKING_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || has(TRACKING, &name)
        || TRACKING_BY_SITE.iter().any(is_of_site)
}

/// Whether a key is a link's.
pub fn is_link(key: &str) -> bool {
    key.starts_with("https://") || key.starts_with("http://")
}

/// The form that it counts under: without a password, a fragment or tracking parameters, and with its host in lower case.
/// `None` unless it is an `http` or `https` link.
pub fn key(text: &str) -> Option<String> {
    let text = Some(text.trim()).filter(|text| text.contains("://"))?;
    let mut url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let host = url.host_str()?.trim_end_matches('.').to_owned();
    let parameters = url.query().unwrap_or_default().split('&');
    let kept = Vec::from_iter(parameters.filter(|it| !it.is_empty() && !is_tracking(&host, it))).join("&");
    url.set_query(Some(&*kept).filter(|kept| !kept.is_empty()));
    url.set_fragment(None);
    url.set_username("").ok()?;
    url.set_password(None).ok()?;
    if url.host_str() != Some(&host) {
        url.set_host(Some(&host)).ok()?;
    }
    Some(with_normal_escapes(url.as_str())).filter(|key| key.len() <= MAX_BYTES)
}

/// As RFC 3986 has them: in capitals, and only for characters that need one.
fn with_normal_escapes(url: &str) -> String {
    let mut pieces = url.split('%');
    let mut normal = String::from(pieces.next().unwrap_or_default());
    for piece in pieces {
        let digits = piece.get(..2).filter(|digits| digits.bytes().all(|digit| digit.is_ascii_hexdigit()));
        let Some(byte) = digits.and_then(|digits| u8::from_str_radix(digits, 16).ok()) else {
            // It is no escape, and must not become one by what follows.
            return url.into();
        };
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            normal.push(byte.into());
        } else {
            normal += &format!("%{byte:02X}");
        }
        normal += &piece[2..];
    }
    normal
}

/// The key of a page that is written without its scheme, as lists show it: `example.com/page`.
pub fn key_of_address(text: &str) -> Option<String> {
    let (host, path) = text.trim().split_once('/')?;
    let is_address = host.contains('.') && !path.is_empty() && !text.trim().contains(' ');
    key(&format!("https://{host}/{path}")).filter(|_| is_address)
}

/// The same key with `http` for `https`, or the other way round.
pub fn with_other_scheme(key: &str) -> String {
    match key.strip_prefix("https") {
        Some(rest) => format!("http{rest}"),
        None => key.replacen("http", "https", 1),
    }
}

/// Where a link ends that runs into an emoji, a quotation mark, or a script without spaces.
fn len_of(found: &str) -> usize {
    let mut before = ' ';
    for (at, c) in found.char_indices() {
        let is_in_word = c.is_alphanumeric() || is_letter_or_mark(c);
        if !c.is_ascii() && (!is_in_word || is_unspaced(c) && before.is_ascii_alphanumeric()) {
            return at;
        }
        before = c;
    }
    found.len()
}

/// Visits the key of each link in a plain text or in HTML. One that an ellipsis has cut short is left out.
pub fn each_in(text: &str, mut visit: impl FnMut(String)) {
    if !text.contains("://") {
        return;
    }
    let mut text = Cow::from(text);
    if html::is_html(&text) {
        let (rest, targets) = html::split_links(&text);
        targets.iter().filter_map(|target| key(target)).for_each(&mut visit);
        text = rest.into();
    }
    // Only this entity: `&copy=1` is a parameter.
    let text = text.replace("&amp;", "&").replace("&amp;", "&");
    let mut finder = LinkFinder::new();
    finder.kinds(&[LinkKind::Url]);
    let mut rest = &*text;
    while let Some(found) = finder.links(rest).next() {
        let len = len_of(found.as_str());
        let link = found.as_str()[..len].trim_end_matches(['.', ',', '!', '?', ':', ';']);
        let after = &rest[found.start() + link.len()..];
        let is_cut = after.starts_with('…') || after.starts_with("...");
        if let Some(key) = key(link).filter(|_| !is_cut) {
            visit(key);
        }
        rest = &rest[found.start() + len.max(1)..];
    }
}

/// A key's host and the domains that it lies in, as [`domain_key`] gives them.
pub fn domains_of(key: &str) -> Vec<String> {
    let host = Url::parse(key).ok().and_then(|url| url.host_str().map(String::from)).unwrap_or_default();
    domains(&host).filter(|domain| domain.contains('.')).map(fold).collect()
}

/// For a folded term that could be a domain, what links to it are found by. Folding has made spaces of its hyphens.
pub fn domain_key(term: &str) -> Option<String> {
    let name = term.trim_start_matches("*.").trim_end_matches('/');
    let without_port = name.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok());
    let name = Some(without_port.map_or(name, |(host, _)| host)).filter(|name| name.contains('.'))?;
    // Its ASCII form has two hyphens in a row, and so would not survive the way back.
    if name.is_ascii() {
        Some(name.into())
    } else {
        Some(fold(&Host::parse(&name.replace(' ', "-")).ok()?.to_string()))
    }
}

/// What a reader can make out in a key's host, path and query, as folded words with spaces between them.
pub fn words_of(key: &str) -> String {
    let address = key.split_once("://").map_or(key, |(_, address)| address);
    let text = percent_encoding::percent_decode_str(address).decode_utf8_lossy();
    fold(&text.replace(|c: char| !c.is_alphanumeric(), " "))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn links(text: &str) -> Vec<String> {
        let mut found = Vec::new();
        each_in(text, |key| found.push(key));
        found
    }

    #[test]
    fn a_links_forms_have_one_key() {
        for form in [
            "https://example.com/Tea?id=7",
            "HTTPS://Example.COM:443/Tea?id=7#top",
            "https://example.com./Tea?utm_source=x&id=7&UTM_Medium=y&fbclid=1&",
            " https://ann:secret@example.com/a/../Tea?id=7 ",
            "https://example.com/%54e%61?id=%37&pk_campaign=x",
        ] {
            assert_eq!(key(form).as_deref(), Some("https://example.com/Tea?id=7"), "{form}");
        }
        assert_eq!(key("https://youtu.be/x?si=1&t=9").unwrap(), "https://youtu.be/x?t=9");
        assert_eq!(key("https://example.com/?si=1&s=tea").unwrap(), "https://example.com/?si=1&s=tea");
        assert_eq!(
            key("https://a.example/caf%c3%a9?pk_id=7").unwrap(),
            "https://a.example/caf%C3%A9?pk_id=7"
        );
        assert_eq!(key("http://Bücher.example?gclid=1").unwrap(), "http://xn--bcher-kva.example/");
    }

    #[test]
    fn only_the_webs_schemes_are_links() {
        for text in [
            "javascript://example.com/%0Aalert(1)",
            "ftp://example.com",
            "https:example.com",
            "https://",
            "a",
        ] {
            assert_eq!(key(text), None, "{text}");
        }
        assert_eq!(key(&format!("https://example.com/{}", "a".repeat(1_024))), None);
    }

    #[test]
    fn a_link_ends_where_a_reader_would_end_it() {
        let text = "(https://a.example/x), https://b.example/w/Tea_(drink). “https://c.example/y”😀 \
            https://d.example/zです https://e.example/?a=1&amp;copy=2 https://f.example/wiki/東京";
        let expected = [
            "https://a.example/x",
            "https://b.example/w/Tea_(drink)",
            "https://c.example/y",
            "https://d.example/z",
            "https://e.example/?a=1&copy=2",
            "https://f.example/wiki/%E6%9D%B1%E4%BA%AC",
        ];
        assert_eq!(links(text), expected);
        for link in ["https://a.example/हिन्दी", "https://a.example/cafe\u{301}s"] {
            assert_eq!(links(link), [key(link).unwrap()]);
        }
        assert_eq!(links("RT http://t.co/ab… or http://t.co/c... example.com/x"), [""; 0]);
    }

    #[test]
    fn in_html_it_is_the_target_unless_that_is_a_mention_or_a_hashtag() {
        let html = r#"<p><a href="https://m.example/@ann">@<span>ann</span></a> <a href="https://m.example/tags/tea">#tea</a>
            <a href="https://a.example/long?a=1&amp;b=2">https://a.example/lo</a> <a href="javascript:x">x</a>
            #<a rel="tag" href="https://m.example/?tag=tea">tea</a> <a href="https://m.example/bo" class="u-url mention">Bo</a>
            <span class="quote-inline">RE: <a href="https://m.example/@ann/1">https://m.example/@ann/1</a></span>
            https://b.example/</p>"#;
        assert_eq!(links(html), ["https://a.example/long?a=1&b=2", "https://b.example/"]);
    }
}
