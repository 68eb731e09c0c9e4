//! When skipped rows make a run fail.

use crate::{check_refused, read};

const FLAGS: &str = "--key product --weight price";

fn table(rows: &[(&str, usize)]) -> String {
    let body = String::from_iter(rows.iter().map(|(row, times)| format!("{row}\n").repeat(*times)));
    format!("product,price\n{body}")
}

#[test]
fn a_run_fails_if_most_rows_are_bad_and_says_how_to_leave_them_out() {
    let mostly_bad = table(&[("Assam,2", 49), ("Sencha,n/a", 51)]);
    check_refused(
        "t.csv",
        FLAGS,
        &mostly_bad,
        "51 of 100 rows are bad, such as t.csv: line 51: `price` (\"n/a\")",
    );
    check_refused("t.csv", FLAGS, &mostly_bad, "--where 'price!=VALUE'");
    assert_eq!(read("t.csv", &format!("{FLAGS} --where price!=n/a"), &mostly_bad).unwrap().len(), 49);
    assert!(read("t.csv", FLAGS, table(&[("Assam,2", 50), ("Sencha,n/a", 50)])).is_ok());
    check_refused(
        "t.csv",
        FLAGS,
        table(&[("Assam,2", 4), ("Sencha,1,200", 3), ("Sencha,x", 2)]),
        "5 of 9 rows",
    );
}

#[test]
fn rows_that_only_lack_the_field_fail_nothing() {
    assert_eq!(read("t.csv", FLAGS, table(&[("Assam,2", 1), ("Sencha,", 99)])).unwrap()[0], "Assam *2");
    let mixed = "{\"k\": \"a\"}\n".to_owned() + &"starting up\n{\"level\": 1}\n".repeat(9);
    assert_eq!(read("-", "--key k", mixed).unwrap()[0], "a");
}

#[test]
fn objects_and_requests_that_cannot_be_read_are_bad_rows() {
    let prefixed = "{\"k\": \"a\"}\n".to_owned() + &"stdout F {\"k\": \"b\"}\n".repeat(9);
    check_refused("t.jsonl", "--key k", prefixed, "9 of 10 rows");
    let request = "192.0.2.1 - - [01/Mar/2026:10:05:04 +0000] \"GET / HTTP/1.1\" 200 1\n";
    let changed = request.to_owned() + &"192.0.2.1 GET / HTTP/1.1 200\n".repeat(9);
    check_refused("-", "--key ip", changed, "9 of 10 rows");
}

#[test]
fn rows_that_a_filter_leaves_out_hide_no_bad_values() {
    let text = table(&[("Assam,2", 900), ("Sencha,9", 1), ("Sencha,n/a", 9)]);
    check_refused("t.csv", &format!("{FLAGS} --where product=Sencha"), &text, "9 of 10 rows");
    assert_eq!(read("t.csv", &format!("{FLAGS} --where price>5"), &text).unwrap()[0], "Sencha *9");
}

/// A filter that every row passes keeps rows from the short way.
#[test]
fn the_short_way_reads_damaged_rows_as_the_general_one() {
    let log = r#"1.2.3.4 - - [15/Mar/2026:14:05:07 +0000] "GET /a?b=c HTTP/1.1" 200 5"#;
    let by_format =
        r#"--key path --log-format $remote_addr␣-␣$remote_user␣[$time_local]␣"$request"␣$status␣$bytes_sent"#;
    let combined = format!(r#"{log} "-" "an agent with a long name, which makes it a long line""#);
    let [short_row, long_row] =
        [20, 40].map(|len| format!("{},-1.5,,United Kingdom,{}", "k".repeat(len), "x".repeat(len)));
    for (name, header, row, flags, key) in [
        ("a.log", "", &*combined, "--key path", "path"),
        ("a.log", "", &combined, "--key ip --scope method --time time", "ip"),
        ("a.csv", "k,w,e,s,x\n", &short_row, "--key k --weight w --scope s", "k"),
        ("a.csv", "k,w,e,s,x\n", &long_row, "--key s --weight w --scope k", "s"),
        ("a.csv", "k, w, s\n", "ab , 12, DE", "--key k --weight w --scope s", "k"),
        ("a.jsonl", "", r#"{"k":"some text","s":"DE"}"#, "--text k --scope s", "s"),
        ("a.log", "", log, by_format, "path"),
        ("a.csv", "k,w,s,t\n", "ab,12,DE,1773583507", "--key k --weight w --scope s --time t", "k"),
        ("a.jsonl", "", r#"{"k":"ab","w":12,"s":"DE"}"#, "--key k --weight w --scope s", "k"),
        ("a.log", "", log, "--key path --weight bytes --scope status --time time", "path"),
    ] {
        let mut compared = 0;
        for (at, byte) in (0..row.len()).flat_map(|at| b" ,\"\\-.9x\xff".map(|byte| (at, byte))) {
            let mut damaged = row.as_bytes().to_vec();
            damaged[at] = byte;
            let rows = format!("{row}\n").repeat(3);
            let text = [header.as_bytes(), rows.as_bytes(), &damaged, b"\n", rows.as_bytes()].concat();
            let counted = |flags: &str| {
                let found = crate::read(name, flags, &text);
                found.map(|found| Vec::from_iter(found.into_iter().filter(|row| !row.starts_with('!'))))
            };
            let short = counted(flags);
            assert_eq!(short, counted(&format!("{flags} --where {key}!=none")), "{}", damaged.escape_ascii());
            compared += usize::from(short.is_ok_and(|rows| rows.len() == 7));
        }
        assert!(compared > 20, "{name}");
    }
}
