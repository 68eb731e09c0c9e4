//! The pages that are made from the binary. `UPDATE_DOCS=1 cargo test reference` writes them anew.

use std::fmt::Write;

use super::*;

const MADE: &str = "<!-- Generated: UPDATE_DOCS=1 cargo test reference -->";

fn is_current(name: &str, text: &str) {
    let path = format!("{ROOT}/docs/{name}");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, text).unwrap();
    }
    assert!(
        std::fs::read_to_string(&path).unwrap() == text,
        "{name} is stale; run UPDATE_DOCS=1 cargo test reference"
    );
}

#[test]
fn the_command_line() {
    let help = |command: &str| {
        let output = Command::new(env!("CARGO_BIN_EXE_heyday"))
            .args(command.split_whitespace())
            .arg("-h")
            .env_clear()
            .output();
        let text = String::from_utf8(output.unwrap().stdout).unwrap();
        String::from_iter(text.lines().map(|line| format!("{}\n", line.trim_end())))
    };
    let lead = "`heyday COMMAND --help` says more. [top.md](top.md) and [input.md](input.md) explain the commands for files, and \
        [configuration.md](configuration.md) the server's settings. An error exits with 1, or with 2 for a malformed flag.";
    let (all, mut page) =
        (help(""), format!("{MADE}\n# The command line\n\n{lead}\n\n```text\n{}```\n", help("")));
    let commands = all.split("Commands:\n").nth(1).unwrap().lines().take_while(|line| !line.is_empty());
    for name in
        commands.filter_map(|line| line[2..].split(' ').next()).filter(|name| !["", "help"].contains(name))
    {
        write!(page, "\n## heyday {name}\n\n```text\n{}```\n", help(name)).unwrap();
    }
    is_current("command-line.md", &page);
}

fn prose(text: &Value) -> String {
    text.as_str().unwrap_or_default().replace('\n', " ").replace('|', "\\|")
}

fn kind(schema: &Value) -> String {
    let all = |parts: &Value, joint: &str| {
        let kinds = parts
            .as_array()
            .unwrap()
            .iter()
            .map(|part| part.as_str().map_or_else(|| kind(part), String::from));
        Vec::from_iter(kinds).join(joint)
    };
    match (schema["$ref"].as_str().and_then(|path| path.rsplit('/').next()), &schema["type"]) {
        (Some(name), _) => format!("[{name}](#{})", name.to_lowercase()),
        _ if schema["oneOf"].is_array() => all(&schema["oneOf"], " or "),
        (_, Value::String(name)) if name == "array" => format!("list of {}", kind(&schema["items"])),
        (_, Value::String(name)) => name.clone(),
        (_, names @ Value::Array(_)) => all(names, " or "),
        _ => "object".into(),
    }
}

fn body(holder: &Value) -> Option<String> {
    let (name, content) = holder["content"].as_object()?.iter().next()?;
    Some(if name == "application/json" { kind(&content["schema"]) } else { format!("`{name}`") })
}

fn describe_route(page: &mut String, title: &str, route: &Value) -> std::fmt::Result {
    let about = format!("{}. {}", prose(&route["summary"]), prose(&route["description"]));
    write!(page, "\n### {title}\n\n{}\n", about.trim())?;
    body(&route["requestBody"]).iter().try_for_each(|body| write!(page, "\nBody: {body}.\n"))?;
    if let Some(parameters) = route["parameters"].as_array() {
        page.push_str("\n| Parameter | In | Meaning |\n|---|---|---|\n");
        for it in parameters {
            writeln!(
                page,
                "| `{}` | {} | {} |",
                prose(&it["name"]),
                prose(&it["in"]),
                prose(&it["description"])
            )?;
        }
    }
    page.push_str("\n| Status | Meaning | Body |\n|---|---|---|\n");
    let mut replies = route["responses"].as_object().unwrap().iter();
    replies.try_for_each(|(status, it)| {
        writeln!(page, "| {status} | {} | {} |", prose(&it["description"]), body(it).unwrap_or_default())
    })
}

fn describe_shape(page: &mut String, name: &str, shape: &Value) -> std::fmt::Result {
    let parts = shape["allOf"].as_array().map_or(std::slice::from_ref(shape), |parts| parts);
    let others = parts.iter().filter(|part| part["properties"].is_null()).map(kind);
    let others = others.map(|kind| {
        if parts.len() > 1 { format!("It has the fields of {kind}.") } else { format!("A {kind}.") }
    });
    let about = Vec::from_iter(others.chain([prose(&shape["description"])])).join(" ");
    write!(page, "\n### {name}\n{}", if about.is_empty() { about } else { format!("\n{}\n", about.trim()) })?;
    for (part, fields) in parts.iter().filter_map(|part| Some((part, part["properties"].as_object()?))) {
        page.push_str("\n| Field | Type | Meaning |\n|---|---|---|\n");
        for (field, it) in fields {
            let is_required = part["required"].as_array().is_some_and(|names| names.contains(&json!(field)));
            let mark = if is_required { "" } else { ", optional" };
            writeln!(page, "| `{field}` | {}{mark} | {} |", kind(it), prose(&it["description"]))?;
        }
    }
    Ok(())
}

#[test]
fn the_api() {
    let mut api = Server::start("").get("/openapi.json").json();
    api.sort_all_objects();
    let lead = "This is `/openapi.json` as a page. [serve.md](serve.md) and [trends.md](trends.md) explain it, and \
        [configuration.md](configuration.md#access) its tokens.";
    let mut page = format!("{MADE}\n# The API\n\n{lead}\n");
    for (title, key) in [("Routes", "paths"), ("Webhooks", "webhooks")] {
        write!(page, "\n## {title}\n").unwrap();
        for (path, methods) in api[key].as_object().unwrap() {
            for (method, route) in methods.as_object().unwrap() {
                describe_route(&mut page, &format!("{} {path}", method.to_uppercase()), route).unwrap();
            }
        }
    }
    page.push_str("\n## Shapes\n");
    for (name, shape) in api["components"]["schemas"].as_object().unwrap() {
        describe_shape(&mut page, name, shape).unwrap();
    }
    is_current("api.md", &page);
}
