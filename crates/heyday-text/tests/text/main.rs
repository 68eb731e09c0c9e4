use heyday_text::{Kinds, Terms, fold};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const NONE: Kinds = Kinds { hashtags: false, words: false, phrases: false, links: false };
const HASHTAGS: Kinds = Kinds { hashtags: true, ..NONE };
const WORDS: Kinds = Kinds { words: true, ..NONE };
const PHRASES: Kinds = Kinds { phrases: true, ..NONE };

fn seeded() -> Config {
    Config { cases: 500, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Config::default() }
}

fn terms_in(text: &str, kinds: Kinds, lang: Option<&str>) -> String {
    let mut terms = Terms::default();
    terms.add_text(text, kinds, lang);
    Vec::from_iter(terms.iter().map(|(key, _)| str::from_utf8(key).unwrap())).join("|")
}

#[track_caller]
fn check(kinds: Kinds, cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(terms_in(text, kinds, None), *expected, "{text}");
    }
}

#[test]
fn a_hashtag_needs_a_letter_and_a_boundary_and_is_never_in_a_link() {
    check(
        HASHTAGS,
        &[
            ("#one,(#Two) #3rd #4 #_ # five", "#one|#two|#3rd"),
            ("a#b &#x #c#d ☕#e #f's", "#e|#f"),
            ("https://example.com/#a example.org/x#b #https://example.com #c", "#c"),
            ("#tea...pic.example.com/x", "#tea"),
            ("#\u{fe0f}\u{20e3}x ＃お茶。", "#お茶"),
            ("#tea #TEA #Tea", "#tea"),
        ],
    );
}

#[test]
fn case_and_width_are_folded_and_accents_kept() {
    check(
        HASHTAGS,
        &[
            ("#Fußball #FUSSBALL", "#fussball"),
            ("#ｓｙｎｔｈ #synth", "#synth"),
            ("#Zähler #Zahler #Za\u{308}hler", "#zähler|#zahler"),
            ("#ล่ม #ลม", "#ล่ม|#ลม"),
        ],
    );
}

#[test]
fn the_variants_of_turkish_greek_and_arabic_letters_are_one_term() {
    for spellings in [
        &["istanbul", "İstanbul", "ISTANBUL", "I\u{307}STANBUL", "i\u{307}stanbul"][..],
        &["ελλαδα", "Ελλάδα", "ΕΛΛΑΔΑ", "Ἑλλάδα"],
        &["τσαι", "τσάι", "ΤΣΑΪ"],
        &["ايران", "ایران"],
        &["كتابها", "کتاب\u{200c}ها"],
        &["مصر", "مـصـر", "مِصْر"],
        &["دربي100", "دربی۱۰۰", "دربي١٠٠"],
    ] {
        for spelling in spellings {
            assert_eq!(terms_in(&format!("#{spelling}"), HASHTAGS, None), format!("#{}", spellings[0]));
            assert_eq!(terms_in(spelling, WORDS, None), spellings[0]);
        }
    }
    check(HASHTAGS, &[("#sık #sik #żal #zal #آب #اب #мой #мои", "#sık|#sik|#żal|#zal|#آب|#اب|#мой|#мои")]);
    check(Kinds::USUAL, &[("مصر ـــ قطر #ـــ", "مصر|قطر"), ("Είναι γάτα", "γατα")]);
}

#[test]
fn a_hashtag_is_extracted_whole_and_then_folded() {
    for tag in ["#\u{95a}लती", "#ぼっち・ざ・ろっく", "#क्\u{200c}ष", "#ア～ト"] {
        assert_eq!(terms_in(&format!("a {tag} b"), HASHTAGS, None), fold(tag));
        assert!(fold(tag).chars().count() >= tag.chars().count());
    }
}

#[test]
fn words_leave_out_stop_words_links_mentions_and_numbers() {
    check(
        WORDS,
        &[
            ("RT @ann_b: The AI of the world is on fire! http://example.com/a 2013 #tag", "ai|world|fire"),
            ("Obama’s tea &amp;amp; a@example.com x", "obama|tea"),
            ("Dr. Who and St Patrick", "patrick"),
            ("the 24th 3DS", "3ds"),
            ("Man dies in war", "man|dies|war"),
            ("Der Hund und die Katze sind im Garten", "hund|katze|garten"),
            ("Это не кошка", "кошка"),
            ("東京で地震がありました", "東京|地震"),
            ("我们的北京", "北京"),
            ("ฝนตกที่กรุงเทพ", "ฝน|ตก|กรุงเทพ"),
        ],
    );
    assert_eq!(terms_in("die Katze", WORDS, Some("de-AT")), "katze");
    assert_eq!(terms_in("Die Hard", WORDS, None), "die|hard");
}

#[test]
fn a_phrase_has_no_stop_word_at_an_end_and_no_punctuation_inside() {
    check(
        PHRASES,
        &[
            ("the Game of Thrones finale", "game of thrones|thrones finale"),
            ("Boston, marathon #tag today @ann bombing", ""),
            ("St. Patrick. Parade", "st patrick"),
            ("April 15th", ""),
            ("5 iPhone 5", "iphone 5"),
            ("Spider-Man  and Patrick's Day", "spider man|man and patrick|patrick's day"),
            ("東京大学病院", "東京大学|東京大学病院|大学病院"),
        ],
    );
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_term_can_be_asked_for_by_its_key(text in "([ #@.:/'’&;\\-]|http|com|[a-cA-C1]|[ßİｓ＃東ล่άیا۱\u{301}\u{307}\u{a8}\u{fe0f}\u{640}\u{64e}\u{654}\u{200c}\u{fe71}]|\\PC){0,30}") {
        let mut terms = Terms::default();
        terms.add_text(&text, Kinds::USUAL, None);
        for (key, _) in terms.iter() {
            let key = str::from_utf8(key).unwrap();
            prop_assert_eq!(fold(key), key);
        }
    }

    /// Stored keys had only their case and width folded.
    #[test]
    fn a_key_that_kept_its_variants_folds_like_its_text(word in "[aİIßｓΆΐᾷςیکا۱\u{301}\u{307}\u{323}\u{640}\u{64e}\u{654}\u{200c}\u{fefb}]{1,12}") {
        let nfkc = icu_normalizer::ComposingNormalizer::new_nfkc();
        let plain = nfkc.normalize(&word);
        let lower = icu_casemap::CaseMapper::new().fold_string(&plain);
        prop_assert_eq!(fold(&nfkc.normalize(&lower)), fold(&word));
    }
}

#[test]
fn a_copy_has_the_same_print_in_any_width_or_composition_and_with_any_hashtags() {
    let minhashes =
        ["Café Müller opens today", "Ｃafe\u{301} Mu\u{308}ller opens today #news #food"].map(|text| {
            let mut terms = Terms::default();
            terms.add_text(text, NONE, None);
            terms.minhash().0
        });
    assert!(minhashes[0] == minhashes[1] && minhashes[0] != 0);
}

#[test]
fn html_gives_the_terms_that_a_reader_sees() {
    let link = r#"<a href="https://example.com/x"><span class="invisible">https://</span><span>example.com/x</span></a>"#;
    for (html, seen) in [
        (
            r#"<p>Green <a href="/tags/Tea" rel="tag">#<span>Tea</span></a> &amp; cake</p>"#,
            "Green #Tea & cake",
        ),
        (&format!("<p><span class=h-card><a>@<span>ann</span></a></span> green tea {link}</p>"), "green tea"),
        (
            " <DIV title='a > b'>green<br/>tea</DIV><p>fresh\n<b>mi</b>nt<img alt=photo>leaf",
            "green\ntea\nfresh mint\nleaf",
        ),
        ("<p>tea<script>if (a<b) run()</script><!-- draft --><style>p { color: red }</style>", "tea"),
        ("<!-- wp:paragraph -->\n<p>tea</p><!-- /wp:paragraph -->", "tea"),
        ("<blockquote>Caf&eacute; &lt;3 &#35;tea <a href=\"cut", "Café <3 #tea"),
    ] {
        assert_eq!(terms_in(html, Kinds::USUAL, None), terms_in(seen, Kinds::USUAL, None), "{html}");
    }
    check(
        WORDS,
        &[
            ("<3 tea> cake", "tea|cake"),
            ("use <span> tags", "use|span|tags"),
            ("<pre order now", "pre|order"),
        ],
    );
}
