use std::io::Write;

use crate::{lists, run, start, top};

const ROWS: &str = "t,shop,item,size\n0,north,tea,S\n1,north,tea,S\n2,north,\"a,b\",L\n61,south,tea,S\n";

#[test]
fn tsv_is_the_default_in_a_pipe() {
    assert_eq!(top("--key item", ROWS).stdout, "3\ttea\n1\ta,b\n");
    let expected =
        "1970-01-01T00:01:00Z\tshop=north\t2\ttea\tS\n1970-01-01T00:02:00Z\tshop=south\t1\ttea\tS\n";
    assert_eq!(top("--key item --key size --scope shop --time t --every 1m -k 1", ROWS).stdout, expected);
}

#[test]
fn csv_has_one_header_and_every_field() {
    let expected = "\
as_of,window_start,window_end,scope,by,total,others_at_most,list_proven,exact,rank,item_id,count,lower,upper,proven
,,,shop=north,count,3,0,2,true,1,tea,2,2,2,true
,,,shop=north,count,3,0,2,true,2,\"a,b\",1,1,1,true
,,,shop=south,count,1,0,1,true,1,tea,1,1,1,true
";
    assert_eq!(top("--key item --scope shop --output csv", ROWS).stdout, expected);
}

#[test]
fn the_table_has_bars_and_marks() {
    let expected = "\
total 4 · exact
#  proven  count                        key
1     yes      3  ████████████████████  tea
2     yes      1  ██████▋               a,b
";
    assert_eq!(top("--key item --output table", ROWS).stdout, expected);
}

const HOSTILE: [&str; 9] = [
    "\x1b[2J",
    "\u{9b}31m",
    "a\r\nb\x07\x7f",
    "\u{202e}gpj.exe",
    "=1+1",
    " @SUM(A1)",
    "-2+3",
    "\t=1",
    "x;=1\",=2",
];

#[test]
fn no_escape_code_reaches_a_terminal() {
    let rows = HOSTILE.map(|text| format!("{}\n", serde_json::json!({"k": text, "w": 1}))).concat()
        + &HOSTILE.map(|text| format!("{}\n", serde_json::json!({"k": "k", "w": text}))).concat();
    for output in ["table", "tsv", "csv", "json"] {
        let ran = top(&format!("--key k --scope k --weight w --output {output}"), &rows);
        let is_active =
            |c: char| c == '\u{202e}' || c.is_control() && c != '\n' && (c != '\t' || output != "tsv");
        assert!(!ran.stdout.contains(is_active) && !ran.stderr.contains(is_active), "{output}");
    }
    assert!(!run("top --key nothing", "\x1b[2J,b\n1,2\n").stderr.contains('\x1b'));

    let listed = &lists("--key k --weight w", &rows)[0]["items"];
    assert!(HOSTILE.iter().all(|key| listed.as_array().unwrap().iter().any(|item| item["item_id"] == *key)));
    assert_eq!(
        top("--key k --weight w", &rows).stdout.lines().filter(|line| line.split('\t').count() == 2).count(),
        HOSTILE.len()
    );
}

#[test]
fn no_csv_cell_runs_as_a_formula() {
    let ran = top(
        "--key k --output csv",
        HOSTILE.map(|text| format!("{}\n", serde_json::json!({"k": text}))).concat(),
    );
    let records: Vec<_> =
        csv::Reader::from_reader(ran.stdout.as_bytes()).records().map(Result::unwrap).collect();
    assert_eq!(records.len(), HOSTILE.len());
    assert!(!records.iter().flatten().any(|cell| cell.trim_start().starts_with(['=', '+', '-', '@'])));
}

#[test]
fn keys_that_are_not_utf8_stay_apart() {
    assert_eq!(top("", b"a\xff\na\xfe\na\xff\n").stdout, "2\ta\\xff\n1\ta\\xfe\n");
    assert_eq!(lists("", b"a\xff\n")[0]["items"][0]["item_id"], "a\\xff");
}

#[test]
fn a_closed_pipe_is_no_error() {
    for arguments in ["top -k 50000", "completions bash", "man top"] {
        let mut child = start(arguments);
        drop(child.stdout.take());
        let input: String = (0..50_000).map(|n| format!("{n}\n")).collect();
        assert_eq!(
            child.stdin.take().unwrap().write_all(input.as_bytes()).is_ok(),
            arguments.starts_with("top")
        );
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{arguments}");
    }
}

#[test]
fn completions_and_man_pages_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(run(&format!("completions {shell}"), "").stdout.contains("half-life"));
    }
    assert!(run("man", "").stdout.contains("heyday\\-top"));
    assert!(run("man top", "").stdout.contains("\\-\\-half\\-life"));
}
