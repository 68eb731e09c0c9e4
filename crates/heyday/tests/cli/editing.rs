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
    let (mut posts, now) = steady(14);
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

/// Four steady hours, and then so many posts of each text in ten minutes.
fn burst_of(texts: &[(i64, &str)]) -> Posts {
    let (mut posts, now) = steady(14);
    for &(how_many, text) in texts {
        posts.spread(now - 10 * MINUTE, 10 * MINUTE, how_many, text);
    }
    posts
}

fn headlines(posts: &Posts) -> Value {
    let items = last("--user user_id", posts)["items"].take();
    let pair = |item: &Value| (item["name"].as_str().unwrap().to_owned(), item["headline"].clone());
    items.as_array().unwrap().iter().map(pair).collect()
}

#[test]
fn a_remark_on_a_subject_has_no_row_and_the_news_in_lower_case_has_one() {
    let posts = burst_of(&[
        (300, "Okafor"),
        (90, "Okafor, disgraceful"),
        (120, "earthquake"),
        (80, "earthquake, Chile"),
        (9, "wobbly"),
        (9, "CRYING"),
        (9, "Lindqvist"),
    ]);
    assert_eq!(rows("", &posts), ["Okafor", "earthquake", "Chile", "Lindqvist"]);
}

#[test]
fn a_common_word_with_a_capital_is_a_name_if_it_rises_far() {
    let posts = burst_of(&[(300, "Rovers"), (100, "Young, Rovers"), (9, "Thoughts")]);
    assert_eq!(rows("", &posts), ["Rovers", "Young"]);
}

#[test]
fn words_that_merely_follow_each_other_are_no_row() {
    let (mut posts, now) = steady(4);
    for word in ["another", "boat"] {
        posts.spread(now - 4 * HOUR, 4 * HOUR, 4 * 900, word);
    }
    posts.spread(now - 10 * MINUTE, 10 * MINUTE, 12, "another boat");
    posts.spread(now - 10 * MINUTE, 10 * MINUTE, 12, "clean sheet");
    assert_eq!(rows("", &posts), ["clean sheet"]);
    // Without users, a run over files samples fewer terms.
    assert_eq!(each(&last("", &posts)["items"], "name"), ["clean sheet"]);
}

#[test]
fn a_name_is_not_padded_with_a_verb_a_score_or_vs() {
    for text in ["Okafor gets", "Okafor 2-0", "Okafor 2–0", "Okafor 4/20", "Okafor 9:30", "Okafor vs"] {
        assert_eq!(headlines(&burst_of(&[(20, "Okafor"), (80, text)])), json!({"Okafor": null}), "{text}");
    }
    for name in ["Salt & Pepper", "Bora Bora", "Apollo 11"] {
        assert_eq!(rows("", &burst_of(&[(80, name)])), [name]);
    }
}

#[test]
fn a_person_has_one_row_for_both_names_and_the_hashtag() {
    let posts = burst_of(&[(300, "Okafor"), (100, "Chidi Okafor"), (30, "Chidi"), (40, "#ChidiOkafor")]);
    assert_eq!(headlines(&posts), json!({"Okafor": "Chidi Okafor"}));
    let posts = burst_of(&[(60, "Lantern Nights"), (50, "Lantern Night"), (70, "Lantern")]);
    assert_eq!(rows("", &posts), ["Lantern Nights"]);
}

#[test]
fn deny_holds_a_word_in_a_hashtag_a_name_without_its_accents_and_the_pieces_of_a_sentence() {
    let posts = burst_of(&[(90, "#SpoilerAlert"), (70, "Munoz"), (50, "Takes Big Bribes"), (30, "#Fine")]);
    let mut rows = rows("--deny spoiler,muñoz,smith-takes-big-bribes", &posts);
    rows.retain(|row| row.ends_with(" denied"));
    assert_eq!(rows, ["#SpoilerAlert denied", "Munoz denied", "Takes Big Bribes denied"]);
}

#[test]
fn copies_write_no_headline_and_none_ends_like_a_score() {
    for text in ["Okafor Beats Kids", "Okafor Beats Kids, says somebody who knows"] {
        let (mut posts, now) = steady(4);
        posts.spread(now - 10 * MINUTE, 10 * MINUTE, 400, "Okafor");
        copy(&mut posts, now - 2 * MINUTE, 2 * MINUTE, 30, text);
        assert_eq!(headlines(&posts)["Okafor"], Value::Null, "{text}");
    }
    assert_eq!(headlines(&burst_of(&[(200, "Rovers"), (60, "Rovers 1")])), json!({"Rovers": null}));
}

#[test]
fn neither_a_headline_nor_a_countrys_adjective_gets_a_second_row() {
    let posts = burst_of(&[(200, "Okafor"), (100, "Okafor, clean sheet"), (60, "Bolivia"), (40, "Bolivian")]);
    assert_eq!(headlines(&posts), json!({"Okafor": "clean sheet", "Bolivia": null}));
}

#[test]
fn a_chant_has_no_row() {
    let (mut posts, now) = steady(4);
    copy(&mut posts, now - 10 * MINUTE, 10 * MINUTE, 100, "HypeFrog");
    copy(&mut posts, now - 10 * MINUTE, 10 * MINUTE, 60, "HypeFrog HypeFrog HypeFrog");
    posts.spread(now - 10 * MINUTE, 10 * MINUTE, 40, "Okafor");
    posts.spread(now - 10 * MINUTE, 10 * MINUTE, 60, "OKAFOR OKAFOR OKAFOR");
    posts.spread(now - 10 * MINUTE, 10 * MINUTE, 30, "SadCat SadCat");
    posts.spread(now - 10 * MINUTE, 10 * MINUTE, 30, "SadCat");
    posts.spread(now - 10 * MINUTE, 10 * MINUTE, 9, "Gooo");
    assert_eq!(rows("", &posts), ["OKAFOR"]);
}

#[test]
fn a_headline_is_whole_and_not_about_somebody_else() {
    let posts = burst_of(&[(400, "Okafor"), (40, "Okafor, red card"), (100, "Okafor, Nils Lindqvist")]);
    assert_eq!(headlines(&posts)["Okafor"], Value::Null);
    let posts = burst_of(&[(60, "Okafor"), (60, "Okafor, red card")]);
    assert_eq!(headlines(&posts)["Okafor"], "red card");
    let posts = burst_of(&[(100, "#Parade"), (60, "Happy St Brigid's Day #Parade")]);
    assert_eq!(headlines(&posts)["#Parade"], "Happy St Brigid's Day");
}

#[test]
fn a_template_with_changed_words_is_held_from_its_first_posts_also_on_a_tag_in_use() {
    let (mut posts, now) = steady(4);
    posts.spread(now - 4 * HOUR, 4 * HOUR, 4 * 30, "#Usual");
    for (tag, n) in ["#Usual", "#New"].into_iter().flat_map(|tag| (0..12).map(move |n| (tag, n))) {
        let mut words = Vec::from_iter((0..12).map(|word| format!("{}{}x{word}", &tag[1..], n % 2)));
        for at in [n % 12, (5 * n + 3) % 12] {
            words[at] = format!("own{n}x{at}");
        }
        posts.post(now - 1 - 4 * n as i64, format!("{tag}{n}"), &format!("{} {tag}", words.join(" ")));
    }
    assert_eq!(
        rows("--terms hashtags --window 1h --every 1m", &posts),
        ["#New similar_texts", "#Usual similar_texts"]
    );
}

#[test]
fn long_posts_from_few_words_are_no_template() {
    let (mut posts, now) = steady(4);
    for n in 0..20 * 14 {
        let mut words = Vec::from_iter((0..33).map(|word| format!("word{word}")));
        words.sort_by_key(|word| xxhash_rust::xxh3::xxh3_64_with_seed(word.as_bytes(), n as u64));
        posts.post(now - 1 - n / 4, n, &format!("{} #tag{}", words[..11].join(" "), n % 20));
    }
    let rows = rows("--terms hashtags", &posts);
    assert!(rows.len() == 20 && rows.iter().all(|row| !row.contains(' ')), "{rows:?}");
}

#[test]
fn a_campaign_that_is_over_is_not_released_by_its_tags_usual_posts() {
    let (mut posts, now) = steady(5);
    posts.spread(now - 5 * HOUR, 5 * HOUR, 5 * 90, "#Usual");
    copy(&mut posts, now - 59 * MINUTE, 3 * MINUTE, 600, "Buy cheap followers now at #Usual");
    let flags = "rising --output json --text text --time created_at --user user_id --window 1h --every 1m";
    let lists = run(&format!("{flags} --terms hashtags"), posts.text()).stdout;
    let items = lists.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["items"].take());
    let holds = Vec::from_iter(items.flat_map(|items| each(&items, "held")));
    assert!(holds.len() > 50 && holds.iter().all(|hold| hold == "similar_texts"), "{holds:?}");
}

#[test]
fn earlier_copies_do_not_hold_a_small_new_rise() {
    let (mut posts, now) = steady(4);
    posts.spread(now - 4 * HOUR, 3 * HOUR, 3 * 30, "#Okafor");
    copy(&mut posts, now - 40 * MINUTE, MINUTE, 16, "Team news today and he starts #Okafor");
    posts.spread(now - MINUTE, MINUTE, 11, "#Okafor");
    assert_eq!(rows("--terms hashtags --window 1h --every 1m", &posts), ["#Okafor"]);
}
