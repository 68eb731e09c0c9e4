//! `cargo xtask dist`: an archive and a Debian package, in `target/dist`.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail};

use crate::output_of;

const FOLDER: &str = "target/dist";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const COMPLETIONS: [(&str, &str); 3] = [
    ("bash", "share/bash-completion/completions/heyday"),
    ("fish", "share/fish/vendor_completions.d/heyday.fish"),
    ("zsh", "share/zsh/vendor-completions/_heyday"),
];
const LICENCES: [&str; 3] =
    ["LICENSE-MIT", "LICENSE-APACHE", "crates/heyday-server/dashboard/vendor/uPlot.LICENSE"];

fn run(folder: impl AsRef<Path>, line: &[&str]) -> Result<String> {
    output_of(Command::new(line[0]).args(&line[1..]).current_dir(folder))
}

fn write(path: &str, bytes: impl AsRef<[u8]>) -> Result<()> {
    fs::create_dir_all(Path::new(path).parent().context("it has no folder")?)?;
    Ok(fs::write(path, bytes)?)
}

/// Lays the files out as under `/usr`.
fn lay_out(root: &str, binary: &str) -> Result<()> {
    let heyday = format!("{root}/bin/heyday");
    fs::create_dir_all(format!("{root}/bin"))?;
    run(".", &["strip", "-o", &heyday, binary])?;
    for (shell, path) in COMPLETIONS {
        write(&format!("{root}/{path}"), run(".", &[&heyday, "completions", shell])?)?;
    }
    write(&format!("{root}/share/man/man1/heyday.1"), run(".", &[&heyday, "man"])?)?;
    let help = run(".", &[&heyday, "-h"])?;
    let commands =
        help.lines().skip_while(|&line| line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    for name in
        commands.filter_map(|line| line[2..].split(' ').next()).filter(|name| !["", "help"].contains(name))
    {
        write(&format!("{root}/share/man/man1/heyday-{name}.1"), run(".", &[&heyday, "man", name])?)?;
    }
    let docs = format!("{root}/share/doc/heyday");
    write(
        &format!("{docs}/copyright"),
        LICENCES.map(fs::read_to_string).into_iter().collect::<Result<Vec<_>, _>>()?.join("\n\n"),
    )?;
    let shipped = [
        "README.md",
        "docs",
        "samples",
        "deploy/grafana",
        "deploy/nginx",
        "deploy/prometheus",
        "deploy/systemd",
    ];
    run(".", &[&["cp", "-R", "--parents"], &shipped[..], &[&docs]].concat()).map(drop)
}

fn debian_package(tree: &str) -> Result<()> {
    let root = format!("{FOLDER}/work/debian/heyday");
    for (name, to) in [
        ("systemd/heyday.service", "lib/systemd/system/heyday.service"),
        ("systemd/heyday.sysusers", "usr/lib/sysusers.d/heyday.conf"),
        ("systemd/heyday.toml", "etc/heyday/heyday.toml"),
        ("debian/postinst", "DEBIAN/postinst"),
        ("debian/prerm", "DEBIAN/prerm"),
    ] {
        write(&format!("{root}/{to}"), fs::read(format!("deploy/{name}"))?)?;
    }
    run(".", &["cp", "-R", &format!("{tree}/."), &format!("{root}/usr")])?;
    run(&root, &["gzip", "-9nr", "usr/share/man"])?;
    // It reads the libraries' versions only within a source package.
    write(&format!("{FOLDER}/work/debian/control"), "Source: heyday\n")?;
    let libraries = run(format!("{FOLDER}/work"), &["dpkg-shlibdeps", "-O", "debian/heyday/usr/bin/heyday"])?;
    let (libraries, kibibytes) =
        (libraries.trim().trim_start_matches("shlibs:Depends="), run(&root, &["du", "-sk"])?);
    let control = fs::read_to_string("deploy/debian/control")?
        .replace("$VERSION", VERSION)
        .replace("$ARCHITECTURE", run(".", &["dpkg", "--print-architecture"])?.trim())
        .replace("$SIZE", kibibytes.split('\t').next().unwrap_or_default())
        .replace("$LIBRARIES", libraries);
    write(&format!("{root}/DEBIAN/control"), control)?;
    write(&format!("{root}/DEBIAN/conffiles"), "/etc/heyday/heyday.toml\n")?;
    run(&root, &["chmod", "-R", "u=rwX,go=rX", "."])?;
    run(&root, &["chmod", "755", "DEBIAN/postinst", "DEBIAN/prerm"])?;
    run(".", &["dpkg-deb", "--root-owner-group", "-Zgzip", "--build", &root, FOLDER]).map(drop)
}

pub fn make(arguments: &[&str]) -> Result<()> {
    let binary = match *arguments {
        ["--binary", binary] => binary,
        [] | ["--features", _] => {
            let build = ["cargo", "build", "--locked", "--release", "-p", "heyday", "--target-dir", "target"];
            run(".", &[&build, arguments].concat()).map(|_| "target/release/heyday")?
        }
        _ => bail!(crate::USAGE),
    };
    if Path::new(FOLDER).exists() {
        fs::remove_dir_all(FOLDER)?;
    }
    let name = format!("heyday-{VERSION}-{}-{}", std::env::consts::ARCH, std::env::consts::OS);
    lay_out(&format!("{FOLDER}/work/{name}"), binary)?;
    run(FOLDER, &["tar", "--owner=0", "--group=0", "-czf", &format!("{name}.tar.gz"), "-C", "work", &name])?;
    debian_package(&format!("{FOLDER}/work/{name}"))?;
    fs::remove_dir_all(format!("{FOLDER}/work"))?;
    let sums = run(FOLDER, &["sh", "-c", "sha256sum heyday*"])?;
    print!("In {FOLDER}:\n{sums}");
    write(&format!("{FOLDER}/SHA256SUMS"), sums)
}
