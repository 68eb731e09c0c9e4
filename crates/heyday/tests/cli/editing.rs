//! Which rows a list of trends has, and in what order.

use serde_json::{Value, json};

use crate::posts::{HOUR, MINUTE, Posts, each};
use crate::rising::{last, steady};
use crate::run;

/// Each row's name, and why it is held if it is.
fn rows(flags: &str, posts: &Posts) -> Vec<String> {
    let items = last(&format!("-k 30 --user user_id {flags}"), posts)["items"].take();
    let row =
        |item: &Value| format!("{} {}", item["name"].as_str().unwrap(), item["held"].as_str().unwrap_or(""));
    items.as_array().unwrap().iter().map(|item| row(item).trim_end().to_owned()).collect()
}

fn copy(posts: &mut Posts, start: i64, seconds: i64, how_many: i64, text: &str) {
    for n in 0..how_many {
        posts.post(start + n * seconds / how_many, format!("bot{}", posts.rows.len()), text);
    }
}

#[test]
fn a_fresh_burst_leads_a_larger_one_that_is_over_unless_the_score_is_surprise() {
    let (mut posts, now) = steady(4);
    posts.spread(now - 40 * MINUTE, 3 * MINUTE, 400, "Okafor");
    posts.spread(now - 10 * MINUTE, 3 * MINUTE, 200, "Tanaka");
    posts.spread(now - 2 * MINUTE, 2 * MINUTE, 100, "Lindqvist");
    assert_eq!(rows("", &posts), ["Lindqvist", "Tanaka", "Okafor"]);
    assert_eq!(rows("--score surprise", &posts), ["Okafor", "Tanaka", "Lindqvist"]);
}

#[test]
fn a_name_has_one_row_with_and_without_its_accents() {
    let (mut posts, now) = steady(4);
    posts.spread(now - 10 * MINUTE, 10 * MINUTE, 70, "Muñoz");
    posts.spread(now - 10 * MINUTE, 10 * MINUTE, 50, "Munoz");
    assert_eq!(rows("", &posts), ["Muñoz"]);
}

#[test]
fn a_name_is_whole_even_if_only_one_of_its_words_is_significant() {
    let (mut posts, now) = steady(4);
    posts.spread(now - 4 * HOUR, 4 * HOUR, 4 * 60, "De Bruyne");
    posts.spread(now - HOUR, HOUR, 45, "De Bruyne");
    posts.spread(now - HOUR, HOUR, 60, "Bruyne");
    assert_eq!(rows("", &posts), ["De Bruyne"]);
}

#[test]
fn a_common_word_has_a_row_only_if_it_is_the_news() {
    let (mut posts, now) = steady(4);
    posts.spread(now - 10 * MINUTE, 10 * MINUTE, 200, "Okafor, gets");
    posts.spread(now - 10 * MINUTE, 10 * MINUTE, 100, "mother");
    posts.spread(now - 10 * MINUTE, 10 * MINUTE, 12, "thought");
    posts.spread(now - 10 * MINUTE, 10 * MINUTE, 11, "Costa");
    assert_eq!(rows("", &posts), ["Okafor", "mother", "Costa"]);
    assert!(rows("--terms words", &posts).contains(&"thought".into()));
}

#[test]
fn crude_and_denied_words_are_held_and_names_that_look_like_them_are_not() {
    let (mut posts, now) = steady(4);
    let subjects = [
        "Wankers",
        "#FuckMondays",
        "#BigShitShow",
        "Scunthorpe",
        "Arsène",
        "#Assad",
        "#SpamCoin",
        "#FreeMoney",
    ];
    for (subject, n) in subjects.into_iter().zip(0..) {
        posts.spread(now - 10 * MINUTE, 10 * MINUTE, 200 - 20 * n, subject);
    }
    let held = |flags: &str| each(&last(flags, &posts)["items"], "held");
    let [crude, denied, free] = [json!("crude"), json!("denied"), Value::Null];
    assert_eq!(json!(held("")), json!([crude, crude, crude, free, free, free, free, free]));
    assert_eq!(
        json!(held("--crude-words false --deny *COIN,free-money,arsène")),
        json!([free, free, free, free, denied, free, denied, denied])
    );
    let patterns = Vec::from_iter((0..201).map(|n| format!("{n}*"))).join(",");
    assert!(run(&format!("rising --deny {patterns}"), "").stderr.contains("200 with"));
}

#[test]
fn copies_count_as_one_voice_and_hide_nobody_else() {
    let (mut posts, now) = steady(4);
    posts.spread(now - 10 * MINUTE, 10 * MINUTE, 200, "#Joined");
    copy(&mut posts, now - 10 * MINUTE, 10 * MINUTE, 200, "Win a phone at the link #Joined");
    posts.spread(now - 10 * MINUTE, 10 * MINUTE, 330, "#Honest");
    copy(&mut posts, now - 10 * MINUTE, 10 * MINUTE, 100, "Buy cheap followers now at #Pushed");
    assert_eq!(rows("--terms hashtags", &posts), ["#Honest", "#Joined", "#Pushed similar_texts"]);
    assert_eq!(each(&last("--terms hashtags", &posts)["items"], "count"), [330, 400, 100]);
}

#[test]
fn twenty_times_as_many_bots_do_not_remove_a_trend_whichever_come_first() {
    for (people_ago, bots_ago) in [(12, 5), (5, 12), (6, 6)] {
        let (mut posts, now) = steady(4);
        posts.spread(now - people_ago * MINUTE, 5 * MINUTE, 150, "#Marathon");
        copy(&mut posts, now - bots_ago * MINUTE, 5 * MINUTE, 3_000, "Win a phone at the link #Marathon");
        assert_eq!(rows("--terms hashtags", &posts), ["#Marathon"], "{people_ago} {bots_ago}");
        assert!(rows("", &posts).contains(&"#Marathon".into()), "{people_ago} {bots_ago}");
    }
}

#[test]
fn a_campaign_in_the_first_minutes_is_held_among_the_popular() {
    let (mut posts, now) = (Posts::default(), steady(0).1);
    posts.spread(now, 2 * MINUTE, 20, "#tea");
    copy(&mut posts, now, 2 * MINUTE, 60, "Buy cheap followers now at #Pushed");
    let popular = last("--terms hashtags --user user_id", &posts)["popular"].take();
    assert_eq!(
        json!([each(&popular, "name"), each(&popular, "held")]),
        json!([["#Pushed", "#tea"], ["similar_texts", null]])
    );
}

#[test]
fn a_row_says_how_many_people_are_behind_it() {
    let (mut posts, now) = steady(4);
    for (tag, users, each) in [("#Many", 3_000, 2), ("#Some", 40, 2), ("#Few", 12, 2)] {
        for n in 0..users * each {
            let text = format!("{tag} {}", posts.filler());
            posts.post(
                now - 50 * MINUTE + n * 50 * MINUTE / (users * each),
                format!("{tag}{}", n % users),
                &text,
            );
        }
    }
    let items = last("--terms hashtags --user user_id --score surprise", &posts)["items"].take();
    assert_eq!(each(&items, "name"), ["#Many", "#Some", "#Few"]);
    assert_eq!(each(&items, "users")[1..], [40, 12]);
    assert!((2_000..4_000).contains(&items[0]["users"].as_u64().unwrap()), "{items}");
    assert_eq!(last("--terms hashtags", &posts)["items"][0]["users"], Value::Null);
}

#[test]
fn a_headline_is_what_several_people_wrote_and_never_one_person_or_a_crude_phrase() {
    let (mut posts, now) = steady(4);
    posts.spread(now - 10 * MINUTE, 10 * MINUTE, 200, "#Derby");
    posts.spread(now - 10 * MINUTE, 10 * MINUTE, 20, "Okafor scores winning penalty tonight #Derby");
    posts.spread(now - 10 * MINUTE, 10 * MINUTE, 150, "#Quiet");
    posts.spread(now - 10 * MINUTE, 10 * MINUTE, 20, "fucking referee #Quiet");
    for n in 0..30 {
        let text = format!("Jane Roe steals #Quiet, {}", posts.filler());
        posts.post(now - 30 + n, "troll", &text);
    }
    let items = last("--user user_id", &posts)["items"].take();
    let headline =
        |name: &str| &items.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()["headline"];
    assert_eq!(headline("#Derby"), "Okafor scores winning penalty tonight");
    assert_eq!(headline("#Quiet"), &Value::Null);
}

#[test]
fn stop_words_and_posts_that_are_not_public_do_not_count_in_files() {
    let jsonl =
        r#"{"t": "tea"} {"t": "tea, milk", "visibility": "public"} {"t": "secret", "visibility": "direct"}"#;
    let jsonl = jsonl.replace("} ", "}\n");
    let csv = "t;Visibility;at\ntea;;1\ntea, milk; Public;2\nsecret;private;3\n";
    for (flags, input) in [("", &*jsonl), ("--format csv", csv), ("--format csv --time at", csv)] {
        let top = |more: &str| run(&format!("top --text t {flags} {more}"), input).stdout;
        assert_eq!(top(""), "2\ttea\n1\tmilk\n");
        assert_eq!(top("--stop-words TEA"), "1\tmilk\n");
        assert!(top("--where visibility!=public").contains("secret"));
    }
}
